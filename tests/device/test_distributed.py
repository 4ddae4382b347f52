import pytest

from tests.distributed.job import SECONDS, launch


@pytest.mark.timeout(SECONDS)
def test_gradients_go_through_nccl_or_else_the_host():
    pytest.importorskip("mpi4py")
    result = launch(2, "-m", "tests.device.ranks")
    assert result.returncode == 0 and result.stdout.count("all checks passed") == 2, result.stdout

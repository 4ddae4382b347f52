import os

import numpy as np
import pytest

from tests.distributed.job import SECONDS, launch, run_checks

pytest.importorskip("mpi4py")
pytestmark = pytest.mark.timeout(3 * SECONDS)

ANY_SIZE = "collectives", "batch_norm", "data_parallel"
RUN = "-m", "kusari", "run"


def test_one_rank_without_mpiexec(tmp_path):
    run_checks(None, tmp_path, *ANY_SIZE)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_several_ranks(ranks, tmp_path):
    modules = *ANY_SIZE, "model_parallel", "large_messages", *["devices"] * (ranks == 2)
    assert "Warning" not in run_checks(ranks, tmp_path, *modules)


def test_mistakes_raise_instead_of_hanging(tmp_path):
    output = run_checks(3, tmp_path, "failures")
    assert "Rank 1 ended without receiving a message with tag 5 from rank 0" in output


def test_a_killed_job_resumes_to_the_same_weights(tmp_path):
    script, whole, killed = "tests/distributed/resumable.py", tmp_path / "a", tmp_path / "b"
    assert (result := launch(2, *RUN, script, whole)).returncode == 0, result.stdout
    # Rank 0 may get to write step 12; rank 1 does not.
    assert launch(2, *RUN, script, killed, 12).returncode != 0
    result = launch(2, *RUN, script, killed)
    assert (result.returncode, result.stdout.count("resumed from 8")) == (0, 2), result.stdout
    # Rank 0 may also have been stopped while it wrote, which leaves a hidden temporary file.
    names = sorted(name for name in os.listdir(killed) if not name.startswith(".tmp-"))
    assert names == ["weights0", "weights1"]
    for name in names:
        with np.load(whole / name) as wanted, np.load(killed / name) as found:
            np.testing.assert_equal(dict(found), dict(wanted))


@pytest.mark.parametrize(
    "before, after, wanted",
    [
        ("pass", "1 / (1 - rank)", ["Rank 1 has failed", "Traceback", "ZeroDivisionError"]),
        ("1 / (1 - rank)", "pass", ["Rank 1 has failed", "Traceback", "ZeroDivisionError"]),
        ("rank and exit()", "pass", ["Rank 0 has failed", "rank 1 has ended"]),
        ("pass", "rank and exit(MPI.Finalize())", ["Rank 0 has failed", "rank 1 has ended"]),
    ],
)
def test_one_rank_that_stops_ends_the_job(before, after, wanted):
    program = f"""
import os, chainermn
rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
{before}
comm = chainermn.create_communicator()
from mpi4py import MPI
{after}
comm.allreduce_obj(1)
"""
    result = launch(2, *RUN, "-c", program)
    assert result.returncode != 0
    assert all(text in result.stdout for text in wanted), result.stdout

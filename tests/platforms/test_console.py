import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from kusari import serializers
from kusari.training import extensions as E
from tests.training.toy import counter

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="elsewhere, exec does this")


def kusari(*arguments, **options):
    command = [sys.executable, "-m", "kusari", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **options)


def test_a_report_survives_a_legacy_code_page(tmp_path):
    trainer, out = counter(tmp_path, 1), io.TextIOWrapper(io.BytesIO(), "cp1252")
    trainer.extend(E.LogReport(trigger=(1, "iteration")))
    trainer.extend(E.PrintReport(["é", "損"], out=out))
    trainer.run()
    assert out.buffer.getvalue().split() == [b"\xe9", rb"\u640d"]


def test_the_commands_survive_one_too(tmp_path):
    serializers.save_npz(tmp_path / "重み.npz", {"層/W": np.ones(3)})
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with kusari("inspect", tmp_path / "重み.npz", env=environment) as child:
        assert rb"\u5c64/W" in child.stdout.read()
    assert child.returncode == 0


def test_ending_kusari_run_ends_the_script():
    code = "import time; print(flush=True); time.sleep(600)"
    with kusari("run", "-c", code) as child:
        child.stdout.readline()
        child.kill()
        assert child.communicate(timeout=60)[0] == b""  # the pipe ends with its last holder


@on_windows
def test_the_status_of_a_crash_passes_through():
    with kusari("run", "-c", "import os; os._exit(-1073741819)") as child:
        assert child.wait() == 0xC0000005


@on_windows
def test_ctrl_break_is_left_to_the_script():
    code = """if True:
        import signal, sys, time
        signal.signal(signal.SIGBREAK, lambda *_: (time.sleep(0.5), sys.exit(5)))
        print(flush=True)
        for _ in range(600):
            time.sleep(0.1)
    """
    with kusari("run", "-c", code, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP) as child:
        child.stdout.readline()
        try:
            child.send_signal(signal.CTRL_BREAK_EVENT)
        except OSError:
            child.kill()
            pytest.skip("only a console carries Ctrl-Break")
        assert child.wait() == 5

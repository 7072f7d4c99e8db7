import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jnn import hopfield


def assert_all_agree(*argument_lists):
    program = [sys.executable, Path(__file__).with_name("on_a_mesh.py")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([*program, *each], **pipes) for each in argument_lists]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0, output
        assert "agreed" in output


def test_eight_devices_agree_with_one(tmp_path):
    assert_all_agree([tmp_path])


def test_two_processes_agree_with_one_and_only_the_first_writes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert_all_agree([tmp_path, address, "0"], [tmp_path, address, "1"])


def test_what_is_not_a_mesh_is_refused():
    with pytest.raises(TypeError, match="make_mesh"):
        hopfield.recall(hopfield.store(np.ones((1, 4))), np.ones(4), mesh=8)

import subprocess
import sys

PROGRAM = """
import sys, tempfile
from onnxdoctor.startup import run_without_teardown

def main():
    global folder
    folder = tempfile.TemporaryDirectory(dir=sys.argv[1])
    print(folder.name, end="")
    sys.exit(3)

run_without_teardown(main)
"""


def test_the_quick_exit_keeps_the_output_the_exit_code_and_the_clean_ups(tmp_path):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert ran.returncode == 3 and ran.stdout.startswith(str(tmp_path))
    assert list(tmp_path.iterdir()) == []

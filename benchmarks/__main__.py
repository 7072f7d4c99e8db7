import argparse
import importlib

from benchmarks.report import describe_machine

SUITES = ["recall", "checker", "gradients", "train"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="jnn beside its peers.")
parser.add_argument("suite", choices=[*SUITES, "all"])
parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
options = parser.parse_args()

print(describe_machine())
for suite in SUITES if options.suite == "all" else [options.suite]:
    importlib.import_module(f"benchmarks.{suite}").run(options.quick)

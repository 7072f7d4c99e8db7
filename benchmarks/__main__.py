import argparse
import importlib

from benchmarks.report import describe_machine

SUITES = ["recall", "memory", "checker", "gradients", "train", "classic"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="jnn beside its peers.")
parser.add_argument("suite", choices=[*SUITES, "all"])
parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
parser.add_argument("--fashion-mnist", metavar="DIR", help="its files, to spare a download")
options = parser.parse_args()

print(describe_machine())
for suite in SUITES if options.suite == "all" else [options.suite]:
    data = [options.fashion_mnist] if suite == "classic" else []
    importlib.import_module(f"benchmarks.{suite}").run(options.quick, *data)

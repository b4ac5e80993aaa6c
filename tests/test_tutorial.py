import re
from pathlib import Path

from helpers import ROOT

from benchmarks.measure.from_a_log import run_command

SMALLER = {
    "--minutes 2 --final-seeds 5": "--trials 2 --seeds-per-trial 1 --final-seeds 1",
    "--total-timesteps 2e4 --log-info": "--total-timesteps 1100 --log-info",
    "--total-timesteps 2e4 --eval-episodes 50": "--total-timesteps 1100 --eval-episodes 2",
}


def test_the_tutorials_commands_lead_from_an_env_to_an_exported_agent_and_a_figure():
    page = (ROOT / "docs/start/tutorial.md").read_text(encoding="utf-8")
    for full, smaller in SMALLER.items():
        assert full in page
        page = page.replace(full, smaller)
    (_, install), (_, env), *steps = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    assert install.startswith("pip install")
    Path("dock.py").write_text(env)
    names = {}
    for language, code in steps:
        if language == "python":
            exec(code, names)
        else:
            run_command(code)
    assert names["actions"].tolist() == [names["policy"]([place, 0.0]) for place in (30.0, -30.0)]
    assert Path("report/curves.pdf").exists() and "eval/is_success" in Path("report/curves.csv").read_text()

"""Against a real two-node cluster, started here with `ray start`."""

import importlib.util
import ipaddress
import json
import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, flags, probe, refusal, same_weights, small, wait_until

import dqn_vec
from dqn_vec_extras import profile_env, sweep, tune
from dqn_vec_extras.tune.task import Task
from dqn_vec_extras.tune.trials import Search, Trial, read_search

pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray"),
    pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux"),
]

SPY = """import os
def spy(env, word):
    print(f"{word}: {os.environ['CUDA_VISIBLE_DEVICES']!r}")
    return env
"""


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def guarded():
    """The environment in which to start any Ray node, and a function that says whether one made a web request.

    Even with usage statistics off, a head node asks the cloud providers' metadata services where it is.
    A proxy at a port of ours that accepts nothing keeps those requests on this machine.
    """
    with socket.create_server(("127.0.0.1", 0)) as dead_end:
        proxy = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items()
                       if "proxy" not in name.lower() and name != "PYTHONPATH"}  # fmt: skip
        environment |= {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,127.0.0.2,127.0.0.3",
                        "RAY_USAGE_STATS_ENABLED": "0"}  # fmt: skip
        environment["RAY_worker_niceness"] = "0"  # or tests running beside these would starve the workers
        yield environment, lambda: bool(select.select([dead_end], [], [], 0)[0])


@pytest.fixture(scope="module")
def cluster():
    """The address, and the two nodes' processes."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in [("RAY_AUTH_MODE", "token"), ("RAY_AUTH_TOKEN", secrets.token_hex(32))]:
            patch.setenv(name, value)
        # Below the ports that Linux hands out by itself, one of which another test could take before Ray does.
        address = f"127.0.0.2:{22000 + secrets.randbelow(8000)}"
        environment, _ = stack.enter_context(guarded())
        environment["RAY_health_check_failure_threshold"] = "3"
        folder, nodes = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))), []
        head = ["--head", f"--port={address.partition(':')[2]}", "--include-dashboard=false", f"--temp-dir={folder}"]
        for number, role in [(2, head), (3, [f"--address={address}"])]:
            log = folder / f"{number}.txt"
            command = [str(Path(sys.executable).with_name("ray")), "start", "--block", "--num-cpus=1", *role,
                       f"--node-ip-address=127.0.0.{number}", "--object-store-memory=100000000",
                       f"--min-worker-port={number}1000", f"--max-worker-port={number}1100",
                       "--dashboard-agent-listen-port=0"]  # fmt: skip
            with open(log, "w") as file:
                nodes.append(subprocess.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, cwd=folder,
                                              stdout=file, stderr=file))  # fmt: skip
            stack.callback(kill_family, nodes[-1])
            wait_until(lambda log=log: "--block" in log.read_text() or nodes[-1].poll() is not None)
            assert nodes[-1].poll() is None, log.read_text()
        yield address, nodes


def test_the_guard_notices_a_request():
    with guarded() as (environment, was_asked):
        assert not was_asked()
        with socket.create_connection(("127.0.0.1", int(environment["http_proxy"].rpartition(":")[2]))):
            wait_until(was_asked, 5)


def test_a_local_cluster_stays_on_loopback_with_no_dashboard_and_asks_nothing():
    Path("mine").mkdir()  # the run also shows that a wrapper's file travels, and that a worker hides its GPUs
    Path("mine/spy.py").write_text(SPY)
    args = small(dqn_vec, wrappers=("mine/spy.py:spy(word='GPUs')",))
    command = [sys.executable, "-m", "dqn_vec_extras.sweep", "--ray-address", "local", "--output", "out"]
    programs, addresses = set(), set()

    def has_ended():
        for member in psutil.Process(driver.pid).children(recursive=True) + [psutil.Process(driver.pid)]:
            with suppress(psutil.Error):
                programs.update(Path(word).name for word in member.cmdline()[:3])
                for link in member.net_connections():
                    addresses.update(end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end)
        return driver.poll() is not None

    with guarded() as (environment, was_asked), tempfile.TemporaryDirectory(prefix="ray") as folder:
        environment |= {"PYTHONPATH": str(ROOT), "RAY_TMPDIR": folder, "CUDA_VISIBLE_DEVICES": "0"}
        driver = subprocess.Popen([*command, "--seeds", "1", "--", *flags(args)], env=environment)
        try:
            wait_until(has_ended, every=0.3)
        finally:
            kill_family(driver)
        assert driver.returncode == 0 and not was_asked()
    assert {"raylet", "gcs_server"} <= programs and "dashboard.py" not in programs
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
    [run] = Path("out").iterdir()
    assert "GPUs: ''" in (run / "log.txt").read_text()
    assert json.loads((run / "config.json").read_text())["wrappers"] == list(args.wrappers)


def test_an_address_with_no_cluster_is_refused(cluster, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "cannot reach" in refusal(sweep.main, ["--ray-address", f"127.0.0.1:{unused.getsockname()[1]}"], capsys)


def test_a_request_that_no_node_can_meet_is_refused(cluster, capsys):
    assert "--gpus-per-run 1" in refusal(sweep.main, ["--ray-address", cluster[0], "--gpus-per-run", "1"], capsys)


def test_the_profiler_divides_envs_among_ray_workers(cluster):
    [row] = profile_env.profile(profile_env.Options((probe("Walk"),), num_envs=(4,), backends=("ray",), seconds=0.05,
                                                    ray_address=cluster[0], ray_workers=(2,)))  # fmt: skip
    assert len(row.get("steps_per_second", ())) == 3, row
    assert "2 x 2" in Path("profile/profile.md").read_text()


def test_a_search_prunes_in_mid_run_on_ray(cluster):
    words, space, state = flags(small(dqn_vec)), ("gamma=0.5",), Path("out/search.json")
    unbeatable = [Trial(number, {}, "complete", [[1e6] * 5]) for number in range(2)]
    Search(Task("dqn_vec", words, space, 1, Path("out")).identity(), unbeatable).save(state)
    options = tune.Options(Path("out"), trials=3, space=space, seeds_per_trial=1, final_seeds=1, compare=False,
                           ray_address=cluster[0])  # fmt: skip
    assert None not in tune.tune(options, words)["tuned"]
    assert read_search(state).trials[2].cut_short


def test_a_sweep_survives_the_loss_of_a_node(cluster):
    address, (_, worker_node) = cluster
    killed = []

    def is_training():
        for child in psutil.Process(worker_node.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "--run-dir" in child.cmdline() and Path(child.cwd(), "run", "config.json").exists():
                    return True
        return False

    def kill_in_mid_run():
        wait_until(is_training, every=0.3)
        kill_family(worker_node)
        killed.append(True)

    killer = threading.Thread(target=kill_in_mid_run)
    killer.start()
    args = small(dqn_vec, env_kwargs={"delay": 0.02})
    outcomes = sweep.sweep(sweep.Options(Path("out"), seeds=(1, 2), ray_address=address), flags(args))
    killer.join()
    assert killed and list(outcomes.values()) == [None, None]
    for seed, folder in enumerate(outcomes, 1):
        dqn_vec.train(small(dqn_vec, seed=seed, run_dir=f"local{seed}"))
        assert same_weights(folder, f"local{seed}")
        assert json.loads((folder / "config.json").read_text())["env_id"] == args.env_id
    assert all(job.finished for job in sweep.plan(sweep.Options(Path("out"), seeds=(1, 2)), flags(args)))

import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, refusal

import dqn_vec
from dqn_vec_extras import highway
from dqn_vec_extras.commonroad import bird_view, commonroad_xml
from dqn_vec_extras.commonroad.commonroad_xml import read_scenario
from dqn_vec_extras.commonroad.env import Driving
from dqn_vec_extras.commonroad.highways import generate

PUBLIC = ROOT.parent / "shared" / "commonroad"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public CommonRoad files are not beside the repository")
ENV_ID = "dqn_vec_extras.commonroad:CommonRoad-v0"
BRAKE, LEFT, KEEP, RIGHT, FASTER = 1, 3, 4, 5, 7
CAR_SHAPE = "<shape><rectangle><length>4</length><width>2</width></rectangle></shape>"


def point(x, y, tag="point"):
    return f"<{tag}><x>{x}</x><y>{y}</y></{tag}>"


def between(tag, low, high):
    return f"<{tag}><intervalStart>{low}</intervalStart><intervalEnd>{high}</intervalEnd></{tag}>"


def state(x, y, time=0, speed=10, tag="initialState"):
    values = {"orientation": 0, "time": time} | ({} if speed is None else {"velocity": speed})
    exact = "".join(f"<{name}><exact>{value}</exact></{name}>" for name, value in values.items())
    return f"<{tag}><position>{point(x, y)}</position>{exact}</{tag}>"


def box(x, y=0):
    shape = f"<rectangle><length>10</length><width>4</width>{point(x, y, 'center')}</rectangle>"
    return f"<position>{shape}</position>"


def document(obstacles="", goal=None, version="2020a", dt=0.1):
    """A straight road 8 m wide along x, with the car at the origin at 10 m/s."""
    bounds = "".join(
        f"<{side}Bound>{point(-20, y)}{point(300, y)}</{side}Bound>" for side, y in [("left", 4), ("right", -4)]
    )
    goal = goal or box(45.5) + between("time", 0, 100)
    return (f'<?xml version="1.0" encoding="UTF-8"?>\n<commonRoad commonRoadVersion="{version}" timeStepSize="{dt}">\n'
            f'<lanelet id="1">{bounds}</lanelet>\n{obstacles}\n<planningProblem id="9">{state(0, 0)}'
            f"<goalState>{goal}</goalState></planningProblem>\n</commonRoad>\n")  # fmt: skip


def read(text, encoding="utf-8"):
    Path("scenario.xml").write_bytes(text.encode(encoding))
    return read_scenario("scenario.xml")


def drive(scenario, action, **options):
    """The outcome of a constant action, the time step at which it came, and the return."""
    env, done, score = Driving(**options), False, 0.0
    env.reset(options={"scenario": scenario})
    while not done:
        _, reward, done, _, info = env.step(action)
        score += reward
    return [name for name in ("collision", "offroad", "is_success") if info[name]], env.time, score


PARKED = f'<staticObstacle id="2">{CAR_SHAPE}{state(30, 0, speed=None)}</staticObstacle>'
PARKED_2018 = f'<obstacle id="2"><role>static</role>{CAR_SHAPE}{state(30, 0)}</obstacle>'
ROUND = PARKED.replace(CAR_SHAPE, "<shape><circle><radius>2</radius></circle></shape>")
PILLAR = ('<environmentObstacle id="2"><type>pillar</type>'
          f"<shape><circle><radius>0.3</radius>{point(30, 0, 'center')}</circle></shape>"
          "</environmentObstacle>")  # fmt: skip
# It starts behind at step 10 and covers 2 m a step, so its nose at 2t - 28 meets the car's tail at t - 2.25.
CHASING = (f'<dynamicObstacle id="2">{CAR_SHAPE}{state(-10, 0, 10, None)}'
           f"<trajectory>{state(70, 0, 50, None, 'state')}</trajectory></dynamicObstacle>")  # fmt: skip


@pytest.mark.parametrize(("text", "action", "outcome", "step"), [
    (document(), KEEP, ["is_success"], 41),
    (document(dt=0.04, goal=box(45.5) + between("time", 0, 200)), KEEP, ["is_success"], 102),
    (document(dt=1), KEEP, ["is_success"], 5),
    (document(), BRAKE, [], 100),
    (document(PARKED), KEEP, ["collision"], 26),  # 30 - 2 - 2.25 metres
    (document(PARKED_2018, version="2018b"), KEEP, ["collision"], 26),
    (document(ROUND), KEEP, ["collision"], 26),
    (document(PARKED.replace(point(30, 0), point(30, 1.9))), KEEP, ["is_success"], 41),  # 0.1 m clear
    (document(PILLAR), KEEP, ["collision"], 28),  # 30 - 0.3 - 2.25 metres
    (document(PILLAR.replace("<y>0<", "<y>1.2<")), KEEP, ["is_success"], 41),  # 0.1 m clear
    (document(CHASING), KEEP, ["collision"], 26),
    (document(), LEFT, ["offroad"], 15),  # on a 40 m circle, the front corner is 4.1 m out after 14.2 m
    (document(), RIGHT, ["offroad"], 15),
    (document(goal=box(45.5) + between("time", 45, 60)), KEEP, ["is_success"], 45),
    (document(goal=box(45.5) + between("time", 0, 60) + between("velocity", 0, 9)), KEEP, [], 60),
    (document(goal=between("time", 1, 60) + between("velocity", 12.9, 20)), FASTER, ["is_success"], 15),
    (document(goal=box(45.5) + between("time", 0, 60) + between("orientation", 6, 7)), KEEP, ["is_success"], 41),
    (document(goal=box(45.5) + between("time", 0, 60) + between("orientation", 1, 2)), KEEP, [], 60),
    (document(goal='<position><lanelet ref="1"/></position>' + between("time", 7, 9)), KEEP, ["is_success"], 7),
], ids=range(19))  # fmt: skip
def test_outcomes_match_the_arithmetic(text, action, outcome, step):
    score = {"is_success": 1, "collision": -1, "offroad": -1}[outcome[0]] if outcome else 0
    assert drive(read(text), action, shaping=False) == (outcome, step, score)


@pytest.mark.parametrize(("types", "step"), [(["sidewalk"], 15), (["sidewalk", "urban"], 24), ([], 24)])
def test_a_lanelet_that_is_only_a_sidewalk_is_not_road(types, step):
    """It runs from 4 to 8.5 m left of the road's middle. The turning car's corner is 8.6 m out after 23.5 m."""
    bounds = "".join(
        f"<{side}Bound>{point(-20, y)}{point(300, y)}</{side}Bound>" for side, y in [("left", 8.5), ("right", 4)]
    )
    kinds = "".join(f"<laneletType>{kind}</laneletType>" for kind in types)
    assert drive(read(document(f'<lanelet id="2">{bounds}{kinds}</lanelet>')), LEFT)[:2] == (["offroad"], step)


def test_a_structure_is_seen_like_a_parked_car_of_its_shape():
    shape = CAR_SHAPE.replace("</rectangle>", f"{point(30, 0, 'center')}</rectangle>")
    scenarios = [read(document(it)) for it in (f'<environmentObstacle id="2">{shape}</environmentObstacle>', PARKED)]
    for pixels in (0, 48):
        seen = [Driving(pixels).reset(options={"scenario": scenario})[0] for scenario in scenarios]
        np.testing.assert_allclose(*seen, atol=1e-6)


def test_a_start_at_the_maps_edge_is_not_off_the_road():
    assert drive(read(document().replace("<x>-20<", "<x>-0.5<")), KEEP)[0] == ["is_success"]


def test_a_shape_drawn_in_map_coordinates_is_seen_where_it_is():
    corners = "".join(point(x, y) for x, y in [(28, -1), (32, -1), (32, 1), (28, 1)])
    drawn = f'<staticObstacle id="2"><shape><polygon>{corners}</polygon></shape>{state(0, 0)}</staticObstacle>'
    seen = [Driving().reset(options={"scenario": read(document(obstacle))})[0] for obstacle in (drawn, PARKED)]
    np.testing.assert_allclose(*seen, atol=1e-6)


def test_intervals_and_shapes_stand_for_their_middles_and_speeds_are_inferred():
    vague = document(CHASING).replace("<time><exact>10</exact></time>", between("time", 9, 11))
    vague = vague.replace(f"<position>{point(-10, 0)}</position>", box(-10))
    traffic = read(vague).traffic[:, 0]
    assert np.isnan(traffic[[9, 51]]).all() and np.allclose(traffic[[10, 30]], [[-10, 0, 0, 20], [30, 0, 0, 20]])


@pytest.mark.parametrize(("change", "encoding"), [
    (lambda text: text, "utf-8-sig"), (lambda text: text.replace("\n", "\r\n").replace("<x>", "<x>\r\n "), "utf-8"),
    (lambda text: text.replace("UTF-8", "UTF-16"), "utf-16"),
    (lambda text: text.replace("<commonRoad ", '<!-- saved --><commonRoad xmlns="urn:x" '), "utf-8"),
])  # fmt: skip
def test_files_as_people_save_them(change, encoding):
    assert drive(read(change(document(PARKED)), encoding), KEEP)[:2] == (["collision"], 26)


@pytest.mark.parametrize(("text", "cause"), [
    (document()[:200], "not well-formed"), ("<html/>", "<html>"), (document(version="2017a"), "'2017a'"),
    (document().replace("<commonRoad ", '<!DOCTYPE r [<!ENTITY a "b">]><commonRoad '), "entities"),
    (document().replace("<x>300<", "<x>nan<"), "lanelet 1: x is 'nan'"), (document(dt="0,1"), "timeStepSize is '0,1'"),
    (document(dt=0), "not positive"), (document(goal=between("time", 0, 10**7)), "over the limits"),
    (document(goal=between("time", 9, 3)), "runs backwards"), (document(goal=between("time", 0, 0)), "no goal"),
    (document(goal='<position><lanelet ref="5"/></position>' + between("time", 0, 9)), "no lanelet 5"),
    (document(PARKED.replace(CAR_SHAPE, "")), "staticObstacle 2: <staticObstacle> has no <shape>"),
    (document(CHASING.replace("trajectory", "occupancySet")), "prediction"),
    (document().replace("</lanelet>", "<laneletType>sidewalk</laneletType></lanelet>"), "no lanelet to drive on"),
    (document('<environmentObstacle id="2"/>'), "environmentObstacle 2: <environmentObstacle> has no <shape>"),
], ids=range(15))  # fmt: skip
def test_a_file_that_cannot_be_driven_says_why(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(commonroad_xml, "MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit of 100"):
        read(document())


@public
@pytest.mark.parametrize(("name", "lanelets", "vehicles"), [
    ("USA_US101-3_3_T-1", 12, 12), ("USA_US101-4_1_T-1", 12, 22), ("FRA_Anglet-1_1_T-1", 20, 8),
])  # fmt: skip
def test_public_files(name, lanelets, vehicles):
    scenario = read_scenario(PUBLIC / f"{name}.xml")
    assert (len(scenario.lanelets), len(scenario.shapes)) == (lanelets, vehicles)
    outcome, step, _ = drive(scenario, KEEP)
    assert outcome != ["offroad"] and step > 20


@public
def test_training_on_the_public_folder_skips_the_map(capsys):
    settings = {"total_timesteps": 200, "learning_starts": 100, "num_envs": 2, "eval_episodes": 2}
    dqn_vec.train(dqn_vec.Args(env_id=ENV_ID, env_kwargs={"scenarios": str(PUBLIC)}, **settings))
    assert capsys.readouterr().err.count("DEU_Starnberg-1_1_T-1.xml: it has no planning problem") == 1


def test_generated_highways_survive_the_file_format_and_train():
    highway.main(["highways", "--count", "3"])
    made, loaded = generate(dqn_vec.derive_seed(1, 1)), read_scenario("highways/ZAM_Highway-1_1_T-1.xml")
    present = (~np.isnan(made.traffic[..., 0])).sum(0) > 1
    np.testing.assert_allclose(loaded.traffic, made.traffic[:, present], atol=1e-4)
    for action in (BRAKE, KEEP, FASTER):
        assert drive(loaded, action)[:2] == drive(made, action)[:2]
    summary = dqn_vec.train(dqn_vec.Args(env_id=ENV_ID, env_kwargs={"scenarios": "highways"}, num_envs=2,
                                         total_timesteps=100, learning_starts=50, eval_episodes=1))  # fmt: skip
    assert summary["updates"] == 5 and summary["episodes"] > 0


@pytest.mark.parametrize("seed", range(10))
def test_generated_traffic_never_overlaps(seed):
    scenario = generate(seed)
    places, lengths = (
        scenario.traffic[..., :2] @ (1, 1j),
        np.array([np.ptp(shape[0][:, 0]) for shape in scenario.shapes]),
    )
    offsets = (places[:, :, None] - places[:, None]) / np.exp(1j * np.nan_to_num(scenario.traffic[:, :, None, 2]))
    touching = (abs(offsets.real) < (lengths[:, None] + lengths) / 2) & (abs(offsets.imag) < 2.5)
    assert touching.sum(2).max() == 1  # itself


def test_no_two_generated_files_are_one_highway(monkeypatch):
    monkeypatch.setattr(highway, "derive_seed", lambda seed, number: number % 3)
    seeds = list(highway.highway_seeds(1, 9))
    assert seeds[:3] == [1, 2, 0] and len(set(seeds)) == 9


def test_training_validation_and_test_share_no_generated_highway():
    met = []
    for purpose in ("training", "choosing", "scoring"):
        with closing(dqn_vec.make_env(dqn_vec.Args(env_id=ENV_ID), 0, 1, purpose, None)) as env:
            met += [env.reset()[0].tobytes() for _ in range(5)]
    assert len(set(met)) == 15


def test_evaluation_gets_other_highways_from_the_same_seed():
    training, held_out = Driving(), Driving()
    held_out.run_state["evaluation"] = True
    assert not np.array_equal(training.reset(seed=1)[0], held_out.reset(seed=1)[0])


def test_the_observation_does_not_depend_on_where_the_map_lies():
    scenario, pose = generate(3), (500.0, -70.0, 2.5)

    def moved(states):
        return np.concatenate([commonroad_xml.placed(states[..., :2], *pose), states[..., 2:] + (pose[2], 0)], -1)

    turned = replace(
        scenario, traffic=moved(scenario.traffic), start=moved(scenario.start),
        lanelets=[commonroad_xml.Lanelet(*(commonroad_xml.placed(side, *pose) for side in (lane.left, lane.right)))
                  for lane in scenario.lanelets],
        goals=[replace(goal, outlines=[commonroad_xml.placed(goal.outlines[0], *pose)]) for goal in scenario.goals],
    )  # fmt: skip
    seen = []
    for each in (scenario, turned):
        (env := Driving()).reset(options={"scenario": each})
        seen.append([env.step(action)[0] for action in (LEFT, RIGHT, FASTER)])
    np.testing.assert_allclose(*seen, atol=1e-4)


def test_the_view_from_above_has_each_thing_where_it_belongs():
    scenario = read(document(PARKED.replace(point(30, 0), point(24, 2))))
    picture, info = Driving(pixels=48).reset(options={"scenario": scenario})  # 2 columns and 0.75 rows a metre

    def at(ahead, left):
        return info["segmentation"][math.floor(36 - 0.75 * ahead), math.floor(24 - 2 * left)]

    assert [at(0, 0), at(24, 2), at(24, -2), at(45, 0), at(10, 6)] == [
        bird_view.CAR, bird_view.VEHICLE, bird_view.ROAD, bird_view.GOAL, bird_view.OFFROAD]  # fmt: skip
    assert picture[-1, :, 0].sum() == 255 * 12 and info["speed"] == 10  # a quarter of the top speed


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["CommonRoad-v0", "CommonRoadPixels-v0", "dqn_vec_extras.key_door:KeyDoor-v0"])
def test_gymnasiums_checker(name):
    with closing(gym.make(name, render_mode="rgb_array")) as env:
        check_env(env.unwrapped)
        env.reset()
        assert env.render().std() > 0


@pytest.mark.parametrize(("kwargs", "cause"), [
    ('{"scenarios": "nowhere"}', "not a folder"), ('{"scenarios": "."}', "not well-formed"),
    ('{"pixels": true}', "pixels True"), ('{"scenario": "."}', "no argument 'scenario'"),
])  # fmt: skip
def test_refusals(kwargs, cause, capsys):
    Path("empty.xml").touch()
    assert cause in refusal(dqn_vec.main, ["--env-id", ENV_ID, "--env-kwargs", kwargs], capsys)

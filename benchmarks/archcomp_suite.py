"""The plants and properties of ARCH-COMP's neural network control systems, as preshrunk's files."""

import tomllib
from pathlib import Path
from typing import NamedTuple


class Instance(NamedTuple):
    controller: str
    plant: str
    start: str
    """The states' ranges, as "low:high" or one number each."""
    safe: list[str]
    """What must hold, with the window of each after an @."""
    steps: int
    expected: str = "unsat"


def _plant(states: str, controls: str, period: float, slopes: str, head: str = "", tables: str = "") -> str:
    lines = [
        f"states = {states.split()}",
        f"controls = {controls.split()}",
        f"period = {period}",
        head,
        tables,
    ]
    pairs = zip(states.split(), slopes.split(";"), strict=True)
    return (
        "\n".join([*lines, "[derivatives]", *(f'{name} = "{slope.strip()}"' for name, slope in pairs)]) + "\n"
    )


def _definitions(**equations: str) -> str:
    return "\n".join(["[definitions]", *(f'{name} = "{text}"' for name, text in equations.items())])


def _within(limit: str, names: str) -> str:
    low, high = limit.split(":")
    return " and ".join(f"{low} <= {name} <= {high}" for name in names.split())


def _tora(period: float, push: str) -> str:
    return _plant("x1 x2 x3 x4", "u", period, f"x2; 0.1 * sin(x3) - x1; x4; {push}")


def _double_pendulum(period: float) -> str:
    tables = _definitions(
        s="sin(t1 - t2)",
        c="cos(t1 - t2)",
        A="4 * u1 + 2 * sin(t1) - s * w2^2 / 2",
        B="8 * u2 + 2 * sin(t2) + s * w1^2",
        D="(B - c * A) / (1 - c^2 / 2)",
    )
    return _plant("t1 t2 w1 w2", "u1 u2", period, "w1; w2; A - c * D / 2; D", tables=tables)


def _vertical_avoidance(accelerations: str) -> str:
    """The advisories are numbered from 0. FOLDER stands for that of the networks."""
    others = [f"FOLDER/vcas/VertCAS_noResp_pra0{number}_v9_20HU_200.onnx" for number in range(2, 10)]
    names = ["coc", "dnc", "dnd", "des1500", "cl1500", "sdes1500", "scl1500", "sdes2500", "scl2500"]
    rates = ["", "<= 0", ">= 0", "<= -1500", ">= 1500", "<= -1500", ">= 1500", "<= -2500", ">= 2500"]
    *most, last = [*accelerations.split(), "-g/3", "g/3", "-g/3", "g/3"]
    table = "".join(f"if b == {number} then {value} else " for number, value in enumerate(most)) + last
    definitions = _definitions(
        g="32.2",
        b=f"argmax({', '.join(names)})",
        complies=" or ".join(f"b == {n} and 60 * v {rate}" for n, rate in enumerate(rates) if rate),
        push=f"if b == a and complies then 0 else {table}",
    )
    return f"""states = ["h", "v", "tau", "a"]\ncontrols = {names}\ncontrollers = {["given", *others]}
switch = "a"\nobservations = ["h / 16000", "v / 5000", "(tau - 20) / 40"]\n{definitions}
[next]\nh = "h - v - push / 2"\nv = "v + push"\ntau = "tau - 1"\na = "b"\n"""


_CRUISE = _plant(
    "xl vl al xe ve ae",
    "u",
    0.1,
    "vl; al; -2 * al - 4 - 0.0001 * vl^2; ve; ae; -2 * ae + 2 * u - 0.0001 * ve^2",
    'observations = [30, 1.4, "ve", "xl - xe", "vl - ve"]',
)
_UNICYCLE = _plant(
    "x1 x2 x3 x4",
    "u1 u2",
    0.2,
    "x4 * cos(x3); x4 * sin(x3); u2 - 20; u1 - 20 + w",
    tables="[disturbances]\nw = [-0.0001, 0.0001]",
)
_PENDULUM = _plant("x1 x2", "u", 0.05, "x2; 2 * sin(x1) + 8 * u")
_AIRPLANE = _plant(
    "x y z u v w f t s r p q",
    "Fx Fy Fz Mx My Mz",
    0.1,
    """Cs*Ct*u + (Cs*St*Sf - Ss*Cf)*v + (Cs*St*Cf + Ss*Sf)*w;
    Ss*Ct*u + (Ss*St*Sf + Cs*Cf)*v + (Ss*St*Cf - Cs*Sf)*w; -St*u + Ct*Sf*v + Ct*Cf*w;
    -St + Fx - q*w + r*v; Ct*Sf + Fy - r*u + p*w; Ct*Cf + Fz - p*v + q*u;
    p + St / Ct * (Sf*q + Cf*r); Cf*q - Sf*r; (Sf*q + Cf*r) / Ct; Mz; Mx; My""",
    tables=_definitions(
        **{f"{f[0].upper()}{angle}": f"{f}({angle})" for f in ("sin", "cos") for angle in "fts"}
    ),
)
_ATTITUDE = _plant(
    "a b c p q r",
    "u1 u2 u3",
    0.1,
    """(u1 + b*c) / 4; (u2 - 3*a*c) / 2; u3 + 2*a*b; (a*(S + 1) + b*(S - r) + c*(S + q)) / 2;
    (a*(S + r) + b*(S + 1) + c*(S - p)) / 2; (a*(S - q) + b*(S + p) + c*(S + 1)) / 2""",
    tables=_definitions(S="p^2 + q^2 + r^2"),
)
_QUADROTOR = _plant(
    " ".join(f"x{number}" for number in range(1, 13)),
    "u1 u2 u3",
    0.1,
    """C8*C9*x4 + (S7*S8*C9 - C7*S9)*x5 + (C7*S8*C9 + S7*S9)*x6;
    C8*S9*x4 + (S7*S8*S9 + C7*C9)*x5 + (C7*S8*S9 - S7*C9)*x6; S8*x4 - S7*C8*x5 - C7*C8*x6;
    x12*x5 - x11*x6 - g*S8; x10*x6 - x12*x4 + g*C8*S7; x11*x4 - x10*x5 + g*C8*C7 - g - u1 / 1.4;
    x10 + S8 / C8 * (S7*x11 + C7*x12); C7*x11 - S7*x12; (S7*x11 + C7*x12) / C8;
    (u2 - 0.05*x11*x12) / 0.054; (u3 + 0.05*x10*x12) / 0.054; 0""",
    tables=_definitions(
        g="9.81", **{f"{f[0].upper()}{n}": f"{f}(x{n})" for f in ("sin", "cos") for n in "789"}
    ),
)
_DOCKING = _plant(
    "x y vx vy",
    "u1 u2",
    1,
    "vx; vy; 3 * n^2 * x + 2 * n * vy + u1 / 12; -2 * n * vx + u2 / 12",
    tables=_definitions(n="0.001027"),
)
_ROBOT = _plant("x1 x2 x3 x4", "u1 u2", 0.2, "x3 * cos(x4); x3 * sin(x4); u1; u2")
_CART = _plant(
    "x1 x2 x3 x4",
    "u",
    0.02,
    "x2; 2 * u; x4; (0.0328 * (9.8 * sin(x3) - 2 * u * cos(x3)) - 0.0021 * x4) / 0.0105",
)

_TORA_START = "-0.77:-0.75 -0.45:-0.43 0.51:0.54 -0.3:-0.28"
_TORA_GOAL = ["-0.1 <= x1 <= 0.2 and -0.9 <= x2 <= -0.6 @last"]
_ROBOT_START = "2.9:3.1 2.9:3.1 0 0"
_ROBOT_GOALS = [f"not ({_within('1:2', 'x1 x2')})", _within("-0.5:0.5", "x1 x2") + " @last"]
_AVOIDED = "-0.2 <= a <= 0 and -0.5 <= b <= -0.4 and 0 <= c <= 0.2 and -0.7 <= p <= -0.6 and 0.7 <= q <= 0.8"
_ONE_ARM = "single_pendulum/controller_single_pendulum"
_TWO_ARMS = "double_pendulum/controller_double_pendulum"

SETTLED = {
    "acc": Instance(
        "acc/acc_plain", _CRUISE, "90:110 32:32.2 0 10:11 30:30.2 0", ["xl - xe >= 10 + 1.4 * ve"], 50
    ),
    "tora": Instance(
        "tora/controllerTora",
        _tora(1, "u - 10"),
        "0.6:0.7 -0.7:-0.6 -0.4:-0.3 0.5:0.6",
        [_within("-2:2", "x1 x2 x3 x4")],
        20,
    ),
    "tora-tanh": Instance("tora_tanh/nn_tora_relu_tanh", _tora(0.5, "11 * u"), _TORA_START, _TORA_GOAL, 10),
    "tora-sigmoid": Instance(
        "tora_sigmoid/nn_tora_sigmoid", _tora(0.5, "11 * u"), _TORA_START, _TORA_GOAL, 10
    ),
    "unicycle": Instance(
        "unicycle/controllerB",
        _UNICYCLE,
        "9.5:9.55 -4.5:-4.45 2.1:2.11 1.5:1.51",
        ["-0.6 <= x1 <= 0.6 and -0.2 <= x2 <= 0.2 and -0.06 <= x3 <= 0.06 and -0.3 <= x4 <= 0.3 @last"],
        50,
    ),
    "pendulum": Instance(_ONE_ARM, _PENDULUM, "1:1.175 0:0.2", ["0 <= x1 <= 1 @10:20"], 20),
    "double-less": Instance(
        f"{_TWO_ARMS}_less_robust",
        _double_pendulum(0.05),
        "1:1.3 " * 4,
        [_within("-1.7:2", "t1 t2 w1 w2")],
        20,
    ),
    "double-more": Instance(
        f"{_TWO_ARMS}_more_robust",
        _double_pendulum(0.02),
        "1:1.3 " * 4,
        [_within("-1.5:1.5", "t1 t2 w1 w2")],
        20,
        "sat",
    ),
    "airplane": Instance(
        "airplane/controller_airplane",
        _AIRPLANE,
        "0 0 0 " + "0:1 " * 6 + "0 0 0",
        [_within("-1:1", "y f t s")],
        20,
        "sat",
    ),
    "attitude": Instance(
        "attitude/attitude_control_3_64_torch",
        _ATTITUDE,
        "-0.45:-0.44 -0.55:-0.54 0.65:0.66 -0.75:-0.74 0.85:0.86 -0.65:-0.64",
        [f"not ({_AVOIDED} and -0.4 <= r <= -0.2)"],
        30,
    ),
    "quad": Instance(
        "quad/quad_controller_3_64_torch",
        _QUADROTOR,
        "-0.4:0.4 " * 6 + "0 " * 6,
        ["0.94 <= x3 <= 1.06 @last"],
        50,
    ),
    "nav": Instance("nav/nn-nav-point", _ROBOT, _ROBOT_START, _ROBOT_GOALS, 30),
    "nav-robust": Instance("nav/nn-nav-set", _ROBOT, _ROBOT_START, _ROBOT_GOALS, 30),
}
VCAS = {
    f"vcas-{kind}{rate}": Instance(
        "vcas/VertCAS_noResp_pra01_v9_20HU_200",
        _vertical_avoidance(accelerations),
        f"-133:-129 {rate} 25 0",
        ["h > 100 or h < -100"],
        10,
        "unsat" if rate >= least else "sat",
    )
    for kind, accelerations, least in [
        ("middle", "0 -7*g/24 7*g/24 -7*g/24 7*g/24", -22.5),
        ("worst", "-g/8 -g/3 g/4 -g/3 g/4", -19.5),
    ]
    for rate in (-19.5, -22.5, -25.5, -28.5)
}
OTHERS = {
    "pendulum-1.2": SETTLED["pendulum"]._replace(start="1:1.2 0:0.2", expected="sat"),
    "docking": Instance(
        "docking/model",
        _DOCKING,
        "70:106 70:106 -0.28:0.28 -0.28:0.28",
        ["sqrt(vx^2 + vy^2) <= 0.2 + 2 * 0.001027 * sqrt(x^2 + y^2)"],
        40,
    ),
    "cartpole": Instance(
        "cartpole/model",
        _CART,
        "-0.1:0.1 -0.05:0.05 -0.1:0.1 -0.05:0.05",
        [_within("-0.001:0.001", "x1 x3 x4") + " @400:"],
        500,
    ),
}
INSTANCES = SETTLED | VCAS | OTHERS
FOREVER = ("tora", "attitude", "cartpole")

# One window serves all properties of a job, so a state counts the steps.
_COUNTING = (
    'observations = ["x1", "x2", "x3", "x4"]\n'
    + _ROBOT.replace("'x4']", "'x4', 'k']")
    + '[next]\nk = "k + 1"\n'
)
_BOTH_GOALS = f"{_ROBOT_GOALS[0]} and (if k > 29.5 then {_within('-0.5:0.5', 'x1 x2')})"
SHRUNK = {
    "tora": (SETTLED["tora"], 48),
    "docking": (OTHERS["docking"], 64),
    "nav-robust": (Instance("nav/nn-nav-set", _COUNTING, _ROBOT_START + " 0", [_BOTH_GOALS], 30), 24),
}
"""Each with its student's neurons."""


def write_files(instance: Instance, controllers: Path, folder: Path) -> tuple[Path, list[tuple[Path, str]]]:
    """The plant's file, and a requirements file and a window for each property."""
    folder.mkdir(parents=True, exist_ok=True)
    text = instance.plant.replace("FOLDER", controllers.resolve().as_posix())
    (folder / "plant.toml").write_text(text, encoding="utf-8")
    names, specs = tomllib.loads(text)["states"], []
    ranges = [(ends.split(":") * 2)[:2] for ends in instance.start.split()]
    inputs = [
        f"{name} = {{ range = [{low}, {high}] }}" for name, (low, high) in zip(names, ranges, strict=True)
    ]
    for number, safe in enumerate(instance.safe):
        condition, _, window = safe.partition(" @")
        specs.append((folder / f"safe{number}.toml", window or ":"))
        lines = ["version = 1", "[inputs]", *inputs, "[require]", f'safe = "{condition}"']
        specs[-1][0].write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "plant.toml", specs

"""Random short programs of indexing, assignment and mixed types, as source text.

Each reads the names that `operands` makes, and leaves its result in `y`.
"""

import torch

SIZES = ("n", 4, 3, 2)
"""Of the input `x`. Its first size differs from run to run."""


def operands(x):
    """x has whole eighths from -2 to 2, so sums and products are exact in every float type."""
    plane = x[:, :, 0, 0]
    tensors = {
        "flags": plane > 0,
        "other_flags": x[:, :, 1, 0] > 0,
        "u8": (plane.abs() * 4).to(torch.uint8) + 1,
        "i32": (plane * 8).int() * 2 + 1,
        "i64": (x[:, :, 1, 0] * 8).long() * 2 + 1,
        "f32": x[:, :, 2, 0] + 0.0625,
        "f64": x[:, :, 2, 1].double() + 0.0625,
    }
    numbers = {f"one_{name}": tensor[0, 0] for name, tensor in tensors.items()}
    return {"torch": torch, "x": x, "n": x.shape[0], **tensors, **numbers}


def _mask(axis, count):
    """A mask over `count` axes of x, from `axis` on."""
    steps = [":" if axis <= other < axis + count else "0" for other in range(len(SIZES))]
    return f"x[{', '.join(steps)}] > 0"


def _step(random, axis, distinct):
    """One entry of an index, and how many axes it takes."""
    positions = "x[0, 0, 0].argsort()" if distinct else "(x[0, 0, 0] > 0).long()"
    count = random.randint(1, min(3, len(SIZES) - axis))
    return random.choice(
        [
            *[(":", 1)] * 5,
            (random.choice(["0", "1", "-1", "one_flags.long()", "one_flags.int()"]), 1),
            (random.choice(["1:", ":-1", "::2", ":n // 2", "one_flags.int():", "-2:9"]), 1),
            (random.choice(["[1, 0]", "[-1]", "[[1], [0]]"]), 1),
            (random.choice([positions, f"{positions}.int()", f"{positions}[:, None] - 2"]), 1),
            (_mask(axis, 1), 1),
            (_mask(axis, count), count),
            ("None", 0),
        ]
    )


def _index(random, distinct=False):
    steps, axis = [], 0
    if random.random() < 0.2:
        steps, axis = ["..."], random.randint(1, 3)
    stop = len(SIZES) if steps else random.randint(1, len(SIZES))
    while axis < stop:
        step, count = _step(random, axis, distinct)
        steps.append(step)
        axis += count
    return ", ".join(steps)


def indexing(random):
    return f"y = x[{_index(random)}]"


def assignment(random):
    index = _index(random, distinct=True)
    part = f"x[{index}]"
    others = ["7", "0.5", "True", "n", "one_f32", "one_i32", "x[0, 0, 0]", "x[:1, 0, 0, 0]"]
    alike = [f"-{part}", f"{part}[..., :1] * 2", f"{part}.sum(0)", f"{part}[None] + 1"]
    value = random.choice(others + alike)
    target = random.choice(["x.clone()"] * 3 + ["x.long()", "x.int()", "x > 1"])
    return f"y = {target}; y[{index}] {random.choice(['=', '=', '=', '+=', '*='])} {value}"


def _each(pattern, words):
    return [pattern.format(word) for word in words.split()]


_TENSORS = ["flags", "flags", "other_flags", "u8", "i32", "i64", "f32", "f64"]
_NUMBERS = ["True", "3", "-2", "0.5", "n", "one_flags", "one_i32", "one_i64", "one_f32", "one_f64"]
_BINARY = [
    *_each("y = A {} B", "+ - * / // % < >= == != & | ^"),
    *_each("y = B {} A", "+ - * / // % <"),
    *_each("y = A.clone(); y {}= B", "+ - * / // % & |"),
    *_each("y = torch.{}(A, B)", "maximum minimum max logical_and fmod"),
    "y = torch.add(A, B, alpha=2)",
    "y = torch.div(A, B, rounding_mode='trunc')",
    "y = torch.where(other_flags, A, B)",
    "y = torch.where(other_flags, B, A)",
    "y = A.clamp(min=B)",
    "y = A.masked_fill(other_flags, B)",
    "y = torch.cat([A, B])",
    "y = torch.stack([A, B])",
    "y = torch.full_like(A, B)",
    "y = A.new_full((n, 2), B)",
    "y = A ** 2 + B",
]
_UNARY = [
    *_each("A.{}()", "sum max min any all abs neg sign sqrt exp sigmoid floor trunc"),
    *_each("A.{}(1)", "sum prod cumsum any all argmax argmin amax flip"),
    *_each("A.{}(1)[0]", "max min sort"),
    *("~A", "A.nonzero()", "A.topk(2)[0]", "A.round()", "A ** 0.5", "2 ** (A % 4)"),
    *("A.count_nonzero()", "A.logical_not()", "A.unique()", "A.square()", "A.repeat(2, 1)"),
    *("torch.nn.functional.pad(A, (1, 1))", "A.tril()", "A.cumsum(0, dtype=A.dtype)"),
]
_SIZED = [
    "torch.zeros(S, 2)",
    "torch.ones((2, S), dtype=torch.int32)",
    "torch.full([S, 2], 3)",
    "f32.new_zeros([S, n])",
    "f32[:1].expand(S, -1)",
    "f32.repeat(S, 1)",
    "f32.repeat(6, 1).view(S, -1)",
    "f32.repeat(6, 1).reshape([-1, S])",
    "f32.topk(S)[0]",
    "f32.narrow(1, 1, S)",
    "torch.arange(S)",
    "torch.arange(0.5, S)",
    "torch.arange(1, S * 3, 2, dtype=torch.float32)",
    "torch.eye(S)",
    "torch.linspace(0, 1, S)",
    "torch.linspace(0.5, n - 0.5, S)",
    "torch.linspace(0.5, 4.5, S, dtype=torch.float32)",
    "torch.linspace(0, 8, S, dtype=torch.int64)",
    "torch.nn.functional.pad(f32, (0, S))",
    "torch.nn.functional.one_hot(flags.long(), S + 1)",
]


def mixed_types(random):
    first, second = random.choice(_TENSORS), random.choice(_TENSORS + _NUMBERS)
    return random.choice(_BINARY).replace("A", first).replace("B", second)


def one_type(random):
    return "y = " + random.choice(_UNARY).replace("A", random.choice(_TENSORS))


def sizes(random):
    size = random.choice(["3", "(one_flags.int() + 1)", "(one_flags.long() + 1)"])
    return "y = " + random.choice(_SIZED).replace("S", size)


def run(programs, x):
    names, results = operands(x), []
    for program in programs:
        exec(program, names)
        results.append(names["y"])
    return tuple(results)


def sample(seed, rows):
    """No two of the values that `argsort` sees are equal."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(-16, 17, (rows, *SIZES[1:]), generator=generator) / 8
    x[0, 0, 0, 1] = 0.5 if x[0, 0, 0, 0] != 0.5 else 1
    return x

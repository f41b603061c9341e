"""SymInt, SymBool, SymFloat and ShapeEnv, against Python's own arithmetic."""

import copy
import gc
import math
import operator
import pickle
import random

import pytest

from metatrace import InputError, ShapeEnv, ShapeError, SymBool, SymFloat, SymInt, Unsupported


@pytest.fixture
def env():
    return ShapeEnv()


@pytest.fixture
def n(env):
    return env.new_symbol("n", min=1, max=64, example=8)


EXPRESSIONS = {
    "n + 2*m - 3": SymInt,
    "7 - n": SymInt,
    "-n * +m": SymInt,
    "(n - 9) // 4 + 100 // n": SymInt,
    "(n - 9) % 4 + 100 % n": SymInt,
    "n**2 + (n << 3) + (m >> 1)": SymInt,
    "abs(n - m)": SymInt,
    "math.floor(n * 1.3) + math.ceil(m / 3) + math.trunc(-n / 2) + round(n / 4)": SymInt,
    "n / 4 + 0.5 * m - 1": SymFloat,
    "3 / n": SymFloat,
    "n < m": SymBool,
    "2 * n >= m + 0.5": SymBool,
    "(n == m) | (n > 3) & (m != 5)": SymBool,
    "(n <= m) ^ (n > 2)": SymBool,
    "True & (n > 2)": SymBool,
}


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_operator_means_what_it_does_for_numbers(env, n, text):
    formula = eval(text, {"math": math, "n": n, "m": env.new_symbol("m")})
    assert type(formula) is EXPRESSIONS[text]
    for sizes in ({"n": n, "m": m} for n in (1, 2, 6, 10, 64) for m in (0, 1, 2, 5, 10)):
        expected = eval(text, {"math": math, **sizes})
        value = formula.evaluate(**sizes)
        assert (value, type(value)) == (expected, type(expected)), sizes


def test_random_formulas_keep_their_value_and_their_text_is_python():
    operators = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    for seed in range(200):
        rng, env = random.Random(seed), ShapeEnv()
        sizes = {"a": rng.randrange(40), "b": rng.randrange(3)}
        pool = [(env.new_symbol(name), size) for name, size in sizes.items()]
        for _ in range(6):
            apply, left = rng.choice(operators), rng.choice(pool)
            right = (rng.randint(1, 6),) * 2 if apply in operators[3:] else rng.choice(pool)
            pool.append((apply(left[0], right[0]), apply(left[1], right[1])))
        formula, expected = pool[-1]
        assert eval(str(formula), dict(sizes)) == expected, seed
        assert env.prove(env.parse(str(formula)) == formula), seed


def test_a_constant_is_a_plain_number(n):
    assert type(n - n + 3) is int and n - n + 3 == 3
    assert type(2 * n % 2) is int


def test_a_constant_condition_can_still_be_negated(n):
    assert bool(~(n >= 0)) is False


def test_a_condition_is_true_or_false_only_if_that_is_proved(env, n):
    assert n + 1 > n and not n > 64
    with pytest.raises(Unsupported, match="n >= 4 holds is not known"):
        bool(n > 3)
    assert env.guards == ()


def test_a_formula_is_an_index_only_if_it_has_one_value(env, n):
    with pytest.raises(Unsupported, match="no single value"):
        range(n)
    env.require(n == 5)
    assert [*range(n)] == [0, 1, 2, 3, 4] and int(2 * n) == 10


def test_equal_formulas_are_one_key(n):
    assert {2 * (n + 1): "found"}[n + n + 2] == "found"
    assert (n == "n") is False


def test_formulas_are_copied_as_themselves_and_not_pickled(n):
    assert copy.copy(n) is n and copy.deepcopy([n])[0] is n
    with pytest.raises(TypeError):
        pickle.dumps(n)


def test_a_formula_keeps_its_environment():
    formula = ShapeEnv().new_symbol("n") * 3 + 1
    gc.collect()
    others = [ShapeEnv().new_symbol("other") + size for size in range(100)]
    assert (repr(formula), formula.evaluate(n=2), [*formula.env.symbols]) == ("3*n + 1", 7, ["n"])
    assert all(other.env != formula.env for other in others)


def test_prove_records_nothing(env, n):
    assert [env.prove(claim) for claim in (n >= 1, n > 64, n > 3, True)] == [True, False, None, True]
    assert env.guards == ()


def test_require_records_a_guard_or_refuses(env, n):
    env.require(n % 4 == 0, "heads divide it")
    assert [*map(str, env.guards)] == ["n % 4 == 0"] and env.prove(n % 2 == 0)
    with pytest.raises(ShapeError):
        env.require(n == 6)
    assert len(env.guards) == 1


def test_decide_and_specialize_follow_the_example(env, n):
    assert env.decide(n > 10) is False and env.range(n) == (1, 10)
    assert env.specialize(n + 1) == 9 and env.simplify(3 * n) == 24


def test_a_size_that_depends_on_data_has_facts_and_no_decisions(env, n):
    count = env.new_unbacked()
    env.assume(count <= n)
    assert env.prove(count <= 64) and len(env.facts) == 1 and env.guards == ()
    assert env.symbols["u0"].depends_on_data and env.range(count)[0] == 0
    for ask in lambda: env.decide(count > 3), lambda: env.specialize(count):
        with pytest.raises(Unsupported, match="data"):
            ask()


def test_the_options_share_and_fix_sizes():
    plain, tuned = ShapeEnv(), ShapeEnv(duck_sizing=True, specialize_zero_one=True)
    assert [str(plain.new_size(size)) for size in (5, 5, 1)] == ["s0", "s1", "s2"]
    assert [str(tuned.new_size(size)) for size in (5, 5, 1)] == ["s0", "s0", "1"]


def test_symbols_and_environments_describe_themselves(env, n):
    symbol = env.symbols["n"]
    assert (symbol.name, symbol.min, symbol.max, symbol.example, symbol.depends_on_data) == ("n", 1, 64, 8, False)
    assert symbol.value == n and repr(symbol) == "<Symbol 1 <= n <= 64>"
    env.require(env.parse_condition("n % 2 == 0"))
    assert repr(env) == "<ShapeEnv 1 <= n <= 64, guard n % 2 == 0>"
    assert n.env == env and len({n.env, env, ShapeEnv()}) == 2 and env != "env"


MISUSES = {
    "n + ShapeEnv().new_symbol('k')": InputError,
    "ShapeEnv().prove(n > 1)": InputError,
    "n + 2**64": InputError,
    "n * 2**62 * 4": ShapeError,
    "n // 0": ShapeError,
    "n % 0": ShapeError,
    "n ** n": Unsupported,
    "(n ** 10**12).evaluate(n=2)": ShapeError,
    "n << 10**12": ShapeError,
    "n + 'a'": TypeError,
    "n + None": TypeError,
    "n.evaluate()": InputError,
    "n.evaluate(n=n)": TypeError,
    "n.evaluate(n=1.5)": TypeError,
    "(64 // (n - 1)).evaluate(n=1)": ShapeError,
    "env.new_symbol('n')": InputError,
    "env.new_symbol('not a name')": InputError,
    "env.new_symbol('k', min=3, max=2)": InputError,
    "env.new_symbol('k', max=2, example=3)": InputError,
    "env.new_unbacked(min=3, max=2)": InputError,
    "env.new_size(-1)": InputError,
    "env.parse('k + 1')": InputError,
    "env.parse('n +')": InputError,
    "env.parse('__import__(\"os\")')": InputError,
    "env.parse('(' * 5000 + 'n' + ')' * 5000)": InputError,
    "env.prove(n)": TypeError,
    "env.range(n > 1)": TypeError,
    "env.require(None)": TypeError,
    "env.assume(n > 64)": ShapeError,
    "SymInt()": TypeError,
    "SymInt.__new__(SymInt) + 1": TypeError,
    "SymInt.evaluate(None)": TypeError,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", MISUSES)
def test_misuse_raises_and_changes_nothing(env, n, text):
    with pytest.raises(MISUSES[text]):
        eval(text, {"ShapeEnv": ShapeEnv, "SymInt": SymInt, "env": env, "n": n})
    assert repr(env) == "<ShapeEnv 1 <= n <= 64>"

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROWS = 20_000
DATA = {"x": np.zeros(ROWS)}
FIVE_SIGMA = 5 / np.sqrt(ROWS)
SOURCE = """
input x: real
def noise() {
  e ~ normal(0, 1)
  return e
}
u: real[11] ~ uniform(0, 1)
wide ~ uniform(-2, 6)
z: real[2] ~ normal(x + 3, 2)
coin ~ bernoulli([0, 0.3, 1])
die ~ categorical([0.2, 0, 0.5, 0.3])
walk = 0
for i in range(4) {
  move ~ normal(0, 1)
  walk = walk + move
}
output calls = [noise(), noise()]
output same = z - z
""" + "\n".join(f"output {name}" for name in ("u", "wide", "z", "coin", "die", "walk"))

# Random123's known answers for Philox4x64-10: counter, key, result.
ONES = 2**64 - 1
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x16554D9ECA36314C, 0xDB20FE9D672D0FDC, 0xD7E772CEE186176B, 0x7E68B68AEC7BA23B]),
    ([ONES] * 4, [ONES] * 2, [0x87B092C3013FE90B, 0x438C3C67BE8D0224, 0x9CC7D7C69CD777B6, 0xA09CAEBF594F0BA0]),
    (
        [0x243F6A8885A308D3, 0x13198A2E03707344, 0xA4093822299F31D0, 0x082EFA98EC4E6C89],
        [0x452821E638D01377, 0xBE5466CF34E90C6C],
        [0xA528F45403E61D95, 0x38C72DBD566E9788, 0xA5A1610E72FD18B5, 0x57BD43B5E52B7FE6],
    ),
]


def philox(counter, key):
    for _ in range(10):
        high0, low0 = divmod(0xD2E7470EE14C6C93 * counter[0], 2**64)
        high1, low1 = divmod(0xCA5A826395121157 * counter[2], 2**64)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B97F4A7C15) & ONES, (key[1] + 0xBB67AE8584CAA73B) & ONES]
    return counter


@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
def test_the_reference_generator_gives_random123s_known_answers(counter, key, answer):
    assert philox(counter, key) == answer


def test_uniform_draws_are_the_top_24_bits_of_philox_words(build):
    model = build("input x: real\nu: real[11] ~ uniform(0, 1)\noutput drawn = u + x")
    site, step, prediction_stream = 0, 1, 1
    for seed in (0, ONES):
        blocks = [philox([block, site, step, 0], [seed, prediction_stream]) for block in range(1, 7)]
        words = np.array(blocks, "<u8").view("<u4").reshape(3, 16)
        assert_array_equal(model.predict({"x": np.zeros(3)}, seed=seed)["drawn"], (words[:, :11] >> 8) / 2**24)


@pytest.fixture(scope="module")
def model(build):
    return build(SOURCE, seed=5)


@pytest.fixture(scope="module")
def draws(model):
    return model.predict(DATA)


def test_uniform_draws_fill_their_range_evenly(draws):
    assert draws["wide"].min() >= -2 and draws["wide"].max() < 6
    assert_allclose(np.histogram(draws["wide"], 8, (-2, 6))[0] / ROWS, 1 / 8, atol=FIVE_SIGMA / 3)


def test_normal_draws_have_the_normal_moments(draws):
    standard = (draws["z"] - 3) / 2
    for power, moment, spread in [(1, 0, 1), (2, 1, 2**0.5), (3, 0, 15**0.5), (4, 3, 96**0.5)]:
        assert_allclose((standard**power).mean(0), moment, atol=spread * FIVE_SIGMA)


def test_discrete_draws_follow_their_probabilities(draws):
    assert draws["coin"].mean(0).tolist() == [0, pytest.approx(0.3, abs=FIVE_SIGMA / 2), 1]
    assert_allclose(np.bincount(draws["die"]) / ROWS, [0.2, 0, 0.5, 0.3], atol=FIVE_SIGMA / 2)
    assert 1 not in draws["die"]


def test_draws_are_independent_across_elements_statements_calls_and_rows(draws):
    columns = np.column_stack([draws[name] for name in ("u", "wide", "z", "die", "walk", "calls")])
    correlations = np.corrcoef(np.hstack([columns, np.roll(columns, 1, axis=0)]).T)
    assert_allclose(correlations, np.eye(len(correlations)), atol=FIVE_SIGMA)


def test_each_pass_of_a_loop_draws_afresh_but_a_name_holds_one_draw(draws):
    assert draws["walk"].var() == pytest.approx(4, rel=2 * FIVE_SIGMA)
    assert not draws["same"].any()


def test_predict_repeats_exactly_only_when_given_the_same_seed(model, draws):
    assert_array_equal(model.predict(DATA, seed=5)["z"], draws["z"])
    assert (model.predict(DATA)["z"] != draws["z"]).mean() > 0.99
    assert (model.predict(DATA, seed=6)["z"] != draws["z"]).mean() > 0.99


def test_one_seed_gives_the_same_draws_on_each_back_end(draws, build_reference):
    expected = build_reference(SOURCE, seed=5).predict(DATA)
    for name in ("u", "coin", "die"):
        assert_array_equal(draws[name], expected[name])
    assert_allclose(draws["z"], expected["z"], atol=1e-4)


def test_gradients_flow_through_continuous_draws_only(build):
    model = build("""
        input x: real
        param mu: real = 1
        param sd: real = 2
        param high: real = 3
        param p: real = 0.5
        z ~ normal(mu + x, sd)
        u ~ uniform(0, high)
        coin ~ bernoulli(p)
        die ~ categorical([p, 1 - p])
        train { minimize z^2 + u + coin + die + 7 * p }
    """)
    gradients = model.gradients(DATA)
    assert gradients["mu"] == pytest.approx(2, abs=4 * FIVE_SIGMA)
    assert gradients["sd"] == pytest.approx(4, abs=6 * FIVE_SIGMA)
    assert gradients["high"] == pytest.approx(0.5, abs=FIVE_SIGMA / 3)
    assert gradients["p"] == pytest.approx(7)


def test_dropout_is_inverted_fresh_at_each_step_and_the_identity_in_predict(build):
    model = build("""
        input x: real
        param w: real[4000] = 1
        output kept = dropout(w * x, 0.25)
        train {
          minimize -sum(kept)
          optimizer = sgd(lr = 0.75)
          batch = 1
          epochs = 2
        }
    """)
    assert_array_equal(model.predict({"x": [3]})["kept"], 3)
    model.fit({"x": [1, 1]})
    times_kept = model.params["w"] - 1
    assert_allclose(times_kept, times_kept.round(), atol=1e-5)
    binomial = np.array([1, 12, 54, 108, 81]) / 256
    assert_allclose(np.bincount(times_kept.round().astype(int)) / 4000, binomial, atol=0.04)


def test_dense_starts_glorot_uniform_from_the_seed_alone(build, build_reference):
    source = "input x: real[10, 10]\na = dense(x, 200)\nb = dense(x, 200)"
    params, limit = build(source, seed=1).params, np.sqrt(6 / 300)
    assert params["a.W"].shape == (200, 100) and not params["a.b"].any()
    assert_allclose(np.quantile(params["a.W"], [0, 0.25, 0.5, 1]) / limit, [-1, -0.5, 0, 1], atol=FIVE_SIGMA)
    assert abs(np.corrcoef(params["a.W"].ravel(), params["b.W"].ravel())[0, 1]) < FIVE_SIGMA
    assert_array_equal(params["a.W"], build_reference(source, seed=1).params["a.W"])
    assert not np.array_equal(params["a.W"], build(source, seed=2).params["a.W"])

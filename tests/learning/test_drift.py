"""What online learning gains, on the simulator's users and against their true click rates."""

from benchmarks.drift import compare


def test_it_does_no_harm_follows_a_shift_and_beats_interest():
    found = compare(users=3000, rows=100_000, seed=2)
    ratios = {name: served / offline for name, (served, offline, _) in found.items()}
    assert ratios["steady"] < 1.01, found
    assert ratios["shifted"] < 0.95, found
    assert ratios["untrained"] < 0.95, found

import stress


def test_short_stress_run():
    assert stress.run(seconds=8, clients=32, memory_mib=512, seed=1)["answers"] >= 16

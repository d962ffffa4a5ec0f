"""The long campaign, which pytest collects only by name: pytest -s tests/faults/long_form.py

FAULT_SEED chooses another order of faults and other events.
"""

import os
import random
from itertools import islice

import pytest
from faults.campaign import BOT, TUNING, Plan, Round, run_campaign
from faults.kinds import OF_REDIS, OF_THE_DATA, OF_THE_REFIT, OF_THE_STREAM

ROUNDS, DATA_FAULTS_A_ROUND = 18, 9
ADD, REMOVE = "add a processor", "remove a processor"


def shuffled_for_ever(kinds, chance):
    while True:
        yield from chance.sample(kinds, len(kinds))


def rounds(chance):
    """Two in three harm the stream twice and a refit once. The third harms Redis twice."""
    stream = shuffled_for_ever([kind for kind in OF_THE_STREAM if kind != REMOVE], chance)
    refit = shuffled_for_ever([kind for kind in OF_THE_REFIT if kind != TUNING], chance)
    redis, data = shuffled_for_ever(list(OF_REDIS), chance), shuffled_for_ever(list(OF_THE_DATA), chance)
    for number in range(ROUNDS):
        of_redis = number % 3 == 2
        kinds = list(islice(redis if of_redis else stream, 2))
        kinds += [*islice(data, DATA_FAULTS_A_ROUND), *[REMOVE] * kinds.count(ADD)]
        yield Round(kinds + [BOT] * (number == ROUNDS // 2), [] if of_redis else [next(refit)])


@pytest.mark.timeout(3600)
def test_200_faults_over_a_million_events_and_a_bot_with_a_million_more(tmp_path):
    seed = int(os.environ.get("FAULT_SEED", 0))
    faults = list(rounds(random.Random(seed)))
    run_campaign(
        Plan(faults, users=2000, first_events=1_000_000, rate=200, bot_events=1_000_000), seed, tmp_path
    )

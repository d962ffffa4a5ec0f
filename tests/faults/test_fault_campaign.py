import pytest
from faults.campaign import BOT, Plan, Round, run_campaign
from faults.kinds import OF_THE_DATA

SHORT = [
    Round(["kill a processor", *OF_THE_DATA, BOT, "add a partition"], ["kill the refit: switching"]),
    Round(["Redis loses writes, a processor frozen", "fill Redis", "damage the model"], []),
    Round(["freeze a processor", "restart the broker", "remove a processor"], ["two refits at once"]),
]


@pytest.mark.apache_kafka
def test_faults_lose_nothing_and_leave_no_list_stale(tmp_path):
    run_campaign(Plan(SHORT, users=500, first_events=40_000, rate=200, bot_events=20_000), 0, tmp_path)

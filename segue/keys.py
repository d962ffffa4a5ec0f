"""Every Redis key. docs/architecture.md says what each holds.

Keys that one script touches together share a {hash tag}, which keeps them in one slot of a cluster.
"""


class Keys:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.format = f"{prefix}:format"
        self.users = f"{prefix}:users"
        self.tracks = f"{prefix}:tracks"
        self.trending = f"{prefix}:trending"
        self.trending_pool = f"{prefix}:trending:pool"
        self.trending_turn = f"{prefix}:trending:turn"
        self.progress = f"{prefix}:progress"
        self.processes = f"{prefix}:processes"
        self.alerts = f"{prefix}:alerts"
        self.importing = f"{prefix}:importing"
        self.edition = f"{prefix}:{{models}}:edition"
        self.models = f"{prefix}:{{models}}:index"
        self.refit = f"{prefix}:{{models}}:refit"
        self.refit_lock = f"{prefix}:{{models}}:lock"

    def model(self, version: int) -> str:
        return f"{self._prefix}:model:{version}"

    def user(self, user: str, part: str) -> str:
        """`part` is "history", "state", or the name of a list."""
        return f"{self._prefix}:{{user:{user}}}:{part}"

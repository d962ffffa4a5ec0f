"""The kinds of model that can be served. The setting `model` chooses one."""

from segue.learners.explicit import Explicit
from segue.learners.implicit import Implicit
from segue.learners.interface import Learner

LEARNERS: dict[str, type[Learner]] = {"implicit": Implicit, "explicit": Explicit}

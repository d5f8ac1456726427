"""The error of the data check and the model check."""

from feat2vec.model.errors import Feat2VecError


class Refused(Feat2VecError):
    code = "refused"

"""What Stepvault raises. Each class stands for one sv_status, which `status` names."""


class Error(Exception):
    """The base of every Stepvault error."""

    status = "SV_ERR_INVALID"


class InvalidError(Error, ValueError):
    """A bad argument, a limit exceeded, or something in the state that cannot be saved."""


class NotFoundError(Error):
    """No such store, checkpoint or entry."""

    status = "SV_ERR_NOT_FOUND"


class NotAStoreError(Error):
    """The location holds something else."""

    status = "SV_ERR_NOT_STORE"


class VersionError(Error):
    """The store was written in a newer format."""

    status = "SV_ERR_VERSION"


class MismatchError(Error):
    """The state does not fit the checkpoint, or ranks disagree. Nothing was changed."""

    status = "SV_ERR_MISMATCH"


class CorruptionError(Error):
    """Stored bytes are damaged or missing."""

    status = "SV_ERR_CORRUPT"


class StorageError(Error):
    """The storage failed; trying again may work."""

    status = "SV_ERR_IO"


class NoSpaceError(StorageError):
    """The disk or the quota is full."""

    status = "SV_ERR_NO_SPACE"


class OutOfMemoryError(Error, MemoryError):
    """The library could not allocate memory."""

    status = "SV_ERR_NO_MEMORY"


class ExistsError(Error):
    """What was to be created is already there."""

    status = "SV_ERR_EXISTS"


class FencedError(Error):
    """History was moved after this job started."""

    status = "SV_ERR_FENCED"


class GroupError(Error):
    """A rank died or did not answer in time."""

    status = "SV_ERR_GROUP"


class CancelledError(Error):
    """Another rank was interrupted."""

    status = "SV_ERR_CANCELLED"


class DeviceError(Error):
    """CUDA is missing, or failed."""

    status = "SV_ERR_DEVICE"


class ForkedError(Error):
    """The store was opened by the parent of this process."""

    status = "SV_ERR_FORKED"


class StoreWarning(RuntimeWarning):
    """Something that an operator must know. It also goes to the "stepvault" logger."""

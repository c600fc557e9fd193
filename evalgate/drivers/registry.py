"""Lists the drivers, and chooses one for a case."""

from evalgate.drivers.base import Driver
from evalgate.drivers.conversation import Conversation
from evalgate.drivers.until_settled import UntilSettled
from evalgate.suite.model import Case

# The first one that wants a case gets it. `Driver` wants every case, so it stays last.
DRIVERS: tuple[type[Driver], ...] = (Conversation, UntilSettled, Driver)


def driver_for(case: Case) -> Driver:
    return next(driver for kind in DRIVERS if (driver := kind.for_case(case)))

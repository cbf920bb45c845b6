"""The agent's keeper, in a process of its own: when either is killed, the other puts things back.

It runs no NumPy and no web server, and ends with the agent.
"""

import json
import logging
import sys
from contextlib import suppress

from synergy_ml.base.errors import SynergyError
from synergy_ml.keeper.limits import Limits
from synergy_ml.keeper.members import GroupMembers
from synergy_ml.keeper.service import serve
from synergy_ml.keeper.state import StateFolder


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    told, folder = json.loads(sys.argv[1]), StateFolder.of_service()
    gate = GroupMembers(told["gid"], told["devices"])
    try:
        serve(folder, Limits(**told["limits"]), gate, agent_pid=told["agent_pid"])
    except (SynergyError, OSError) as error:
        sys.exit(str(error))
    with suppress(OSError), folder.lock() as held:
        if held:  # so that root's programs go back to a keeper of their own
            folder.socket.unlink()


if __name__ == "__main__":
    main()

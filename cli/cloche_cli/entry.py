"""Where the two programs start. Each calms the garbage collector before it imports anything."""

import gc
from typing import NoReturn

# A short run is mostly imports, which make about 60,000 objects and no garbage. Each look at those takes 10 ms.
OBJECTS_BETWEEN_COLLECTIONS = 150_000


def cloche() -> NoReturn:
    """Is the `cloche` program."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from cloche_cli.main import main

    main()


def cloche_runner() -> NoReturn:
    """Is the `cloche-runner` program."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from cloche_cli.runner import main

    main()

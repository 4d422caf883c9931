"""Reads the create request that a run's record held before format version 3. Only a mounted run stored one."""

import re
from typing import Any

from cloche_sandbox.engines.base import MemoryFolder, Overlay, SandboxLimits, Spec, User
from cloche_sandbox.engines.docker.request import RUN_LABEL, STORE_LABEL


def spec_of(request: Any, image_name: str) -> Spec:
    """The spec that gives the same container."""
    settings = request["HostConfig"]
    bound = {}
    shared = {}
    overlays = []
    for mount in settings["Mounts"]:
        if mount["Type"] == "bind":
            bound[mount["Target"]] = mount["Source"]
            continue
        options = mount["VolumeOptions"]["DriverConfig"]["Options"]
        if options["type"] == "overlay":
            first_layer = re.split("[,:]", options["o"].removeprefix("lowerdir="))[0]
            overlays.append(Overlay(mount["Target"], first_layer.rpartition("/")[0], "upperdir=" in options["o"]))
        else:
            shared[mount["Target"]] = options["device"]
    in_memory = []
    covered = []
    for target, options in settings["Tmpfs"].items():
        if found := re.search(r"size=(\d+),mode=(\d+)", options):
            in_memory.append(MemoryFolder(target, int(found[1]), int(found[2], 8)))
        else:
            covered.append(target)
    uid, gid = request["User"].split(":")
    return Spec(
        run_id=request["Labels"][RUN_LABEL],
        store_id=request["Labels"][STORE_LABEL],
        image_name=image_name,
        image_id=request["Image"],
        command=request["Entrypoint"],
        user=User(int(uid), int(gid)),
        limits=SandboxLimits(settings["Memory"], settings["PidsLimit"], settings["NanoCpus"] / 1e9 or None),
        runtime=settings["Runtime"] or None,
        bound=bound,
        uploaded={},
        shared=shared,
        overlays=overlays,
        on_disk=[],
        in_memory=in_memory,
        covered=covered,
    )

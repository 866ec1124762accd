"""Starts a task's services: a cell for each, on one private network."""

from __future__ import annotations

import asyncio
import graphlib
import threading
from collections.abc import Iterable, Mapping, Sequence

import agentbox
from agentbox import ImageInfo
from agentbox.integrations._operator import Operator, logger
from agentbox.integrations._service import Service
from agentbox.integrations._service_cell import ServiceCell

LONGEST_LABEL = 60  # Characters that fit in a label's 256 bytes.


async def images_of(services: Mapping[str, Service], operator: Operator) -> dict[str, ImageInfo]:
    """Builds or finds each service's image. A build that is cancelled stops at its next line of output."""
    cancelled = threading.Event()

    def on_progress(line: str) -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError
        logger.debug("%s", line)

    def get_all() -> dict[str, ImageInfo]:
        built = {
            name: operator.built_image(each.build, on_progress)
            for name, each in services.items()
            if each.build
        }
        # One service may use the image that another builds.
        named = {services[name].image: image for name, image in built.items()}
        return {
            name: built.get(name) or named.get(each.image) or operator.stored_image(each.image or "")
            for name, each in services.items()
        }

    try:
        return await asyncio.to_thread(get_all)
    finally:
        cancelled.set()


async def start_services(
    services: Mapping[str, Service], operator: Operator, label: str, hosts: Sequence[str] | None = None
) -> dict[str, ServiceCell]:
    """Returns once all are ready. `hosts` narrows the operator's network for all of them."""
    images = await images_of(services, operator)
    cells: dict[str, ServiceCell] = {}
    try:
        for name, service in services.items():
            box = await asyncio.to_thread(operator.sandbox, service, images[name])
            cells[name] = ServiceCell(name, service, images[name], box)
            session = await cells[name].open(label[:LONGEST_LABEL])
            if not service.has_egress:
                await session.atighten([])
            elif hosts is not None:
                await cells[name].restrict_to(hosts)
        names = {each: cell.session for cell in cells.values() for each in cell.service.names}
        if names:
            await asyncio.to_thread(agentbox.link, names)
        await _start_in_order(cells)
    except BaseException:
        await asyncio.shield(stop_services(cells.values()))
        raise
    return cells


async def _start_in_order(cells: Mapping[str, ServiceCell]) -> None:
    order = graphlib.TopologicalSorter({name: cell.service.depends_on for name, cell in cells.items()})
    completed = set()
    for name in order.static_order():
        for other, condition in cells[name].service.depends_on.items():
            if condition == "service_healthy":
                await cells[other].until_healthy()
            elif condition == "service_completed_successfully":
                await cells[other].until_completed()
                completed.add(other)
        await cells[name].start()
    for name in cells.keys() - completed:
        await cells[name].until_ready()


async def stop_services(cells: Iterable[ServiceCell]) -> None:
    await asyncio.gather(*(cell.close() for cell in cells))

"""Mustache, which is Handlebars but for how it finds a name and what it takes for false."""

from typing import Any

from kernlet.templates.access import MISSING
from kernlet.templates.handlebars.evaluator import Evaluation
from kernlet.templates.handlebars.scopes import Scope, step
from kernlet.templates.handlebars.template import Template
from kernlet.templates.handlebars.tree import Block, Path
from kernlet.templates.languages import Rendition
from kernlet.templates.segments import Segment


class Mustache(Template):
    async def render(self, rendition: Rendition) -> list[Segment]:
        return await _Evaluation(self.tree, self._frame, rendition).run()


class _Evaluation(Evaluation):
    def _variable(self, name: str, scope: Scope) -> Any:
        """A name that a section's value lacks is looked for in the sections around it."""
        value, outer = super()._variable(name, scope), scope.outer
        while value is MISSING and outer is not None:
            value, outer = step(outer.this, name), outer.outer
        return value

    async def _block(self, block: Block, scope: Scope, depth: int) -> None:
        """An empty text, an empty mapping and zero are false."""
        head = block.expression
        value = self._read(head, scope) if isinstance(head, Path) else MISSING
        if isinstance(value, str | int | float | dict) and not value:
            await self._body(block.inverse, (scope,), depth)
        else:
            await super()._block(block, scope, depth)

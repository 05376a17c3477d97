import pytest

from kernlet import FunctionCallBehavior, Kernel
from kernlet.errors import NotFoundError
from kernlet.functions import ChangingPlugin


def one() -> int:
    return 1


def two() -> int:
    return 2


def offered(kernel, functions=None, exclude=()):
    behavior = FunctionCallBehavior.auto(functions, exclude=exclude)
    return kernel.plugins.offer(behavior.functions, behavior.exclude).names


def test_kernels_their_copies_and_other_names_follow():
    now = [one]
    plugin = ChangingPlugin("p", lambda: now)
    kernel, renamed = Kernel(plugins=[plugin]), Kernel()
    renamed.add_plugin(plugin, "q")
    copy, before = kernel.copy(), kernel.plugins.functions
    assert offered(kernel) == ["p.one"] and kernel.plugins.find("two") is None
    now = [two]
    assert offered(kernel) == offered(copy) == ["p.two"] and offered(renamed) == ["q.two"]
    assert kernel.plugins.find("two") is plugin["two"] and kernel.plugins.find("p.one") is None
    assert list(before) == ["p.one"]
    copy.plugins.remove("p")
    assert offered(copy) == [] and offered(kernel) == ["p.two"]


def test_a_selection_that_holds_the_plugin_follows():
    now = []
    plugin = ChangingPlugin("p", lambda: now)
    holder, other = Kernel(plugins=[plugin]), Kernel()
    chosen, refused = FunctionCallBehavior.auto(plugin), FunctionCallBehavior.auto(exclude=plugin)
    assert other.plugins.offer(chosen.functions).names == []
    now = [one, two]
    assert other.plugins.offer(chosen.functions).names == ["p.one", "p.two"]
    assert holder.plugins.offer(None, refused.exclude).names == []


def test_a_withdrawn_name_is_passed_over_and_a_misspelt_one_is_not():
    now = [one, two]
    kernel = Kernel(plugins=[ChangingPlugin("p", lambda: now)])
    now = [two]
    assert offered(kernel, ["p.one", "p.two"]) == offered(kernel, exclude="one") == ["p.two"]
    with pytest.raises(NotFoundError):
        offered(kernel, "p.once")

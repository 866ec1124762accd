"""The Python variables that a branch gets."""

import pytest
from support import PYTHONS, at_level

import agentbox

DEFINITIONS = """
import abc, collections, contextlib, dataclasses, enum, functools, os, random, re, sys, typing, xml.dom.minidom
from math import sqrt
shared = [1]; holder = {'it': shared}; shared.append(holder)
factor = 2
def scale(x, by=None, *, plus=0): return x * (by or factor) + plus
double = lambda x: scale(x)
def counter():
    n = 0
    def step():
        nonlocal n
        n += 1
        return n
    return step, lambda: n
step, peek = counter(); step()
@functools.lru_cache(None)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@contextlib.contextmanager
def managed(): yield 'inside'
T = typing.TypeVar('T')
class Shape(abc.ABC, typing.Generic[T]):
    made = 0
    @abc.abstractmethod
    def area(self): ...
    @classmethod
    def kind(cls): return cls.__name__
    @property
    def twice(self): return 2 * self.area()
class Square(Shape[int]):
    __slots__ = ('side',)
    def __init__(self, side): super().__init__(); self.side = side
    def area(self): return self.side ** 2
    @functools.cached_property
    def cached(self): return self.side
square = Square(3)
@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    tags: tuple = dataclasses.field(default_factory=tuple)
points = {Point(1)}
class Colour(enum.Enum): RED = 1; BLUE = 2
class Size(str, enum.Enum): BIG = 'big'
class Right(enum.IntFlag): READ = 1; WRITE = 2
colours = {Colour.RED: Size.BIG}
Pair = collections.namedtuple('Pair', 'a b'); pair = Pair(1, 2)
groups = collections.defaultdict(lambda: 'default')
pattern = re.compile('a+')
def fails(): raise ValueError('here')
os.mkdir('d'); os.chdir('d'); os.environ['MINE'] = 'set'
open('local.py', 'w').write('value = 5'); sys.path.append(os.getcwd()); import local
random.seed(1)
"""
CHECKS = """
assert holder['it'] is shared and shared[1] is holder
factor = 3
assert double(2) == 6 and scale(1, plus=1) == 4 and sqrt(4) == 2
assert (step(), peek(), fib(30)) == (2, 2, 832040)
with managed() as word: assert word == 'inside'
assert isinstance(square, Shape) and (square.twice, square.kind(), square.cached) == (18, 'Square', 3)
assert Shape.__abstractmethods__ == {'area'}
assert Point(1) in points and dataclasses.asdict(Point(2)) == {'x': 2, 'tags': ()}
assert colours[Colour(1)] is Size('big') == 'big' and len(Colour) == 2 and Right.READ | Right.WRITE == 3
assert pair._replace(a=5) == Pair(5, 2) and groups[1] == 'default' and pattern.match('aa')
assert xml.dom.minidom.parseString('<a/>') and local.value == 5 and os.path.exists('local.py')
assert os.environ['MINE'] == 'set'
random.random()
"""


def carries_everything(session):
    session.run(DEFINITIONS).check()
    with session.branch() as branch:
        assert branch.variables_lost == []
        assert branch.run(CHECKS).check().value == session.run(CHECKS).check().value
        assert "raise ValueError('here')" in branch.run("fails()").error.traceback
        with branch.branch() as third:
            assert (third.variables_lost, third.run("peek(), square.twice").value) == ([], "(2, 18)")


@pytest.mark.parametrize("python", PYTHONS)
def test_data_functions_and_classes_are_carried(python):
    with agentbox.Sandbox(python=PYTHONS[python], spare_cells=0).session() as session:
        carries_everything(session)


def test_so_they_are_where_a_cell_has_no_mounts():
    with agentbox.Sandbox(at_level("process"), spare_cells=0).session() as session:
        carries_everything(session)


def test_what_cannot_go_is_named_and_costs_nothing_else(session):
    session.write_file("pickle.py", "raise SystemExit('shadowed')")
    session.run("""
import threading, socket
before = [1]
numbers = (n for n in range(3)); file = open('f', 'w'); lock = [before, threading.Lock()]
class Odd(Exception):
    def __init__(self, a, b): super().__init__(a)
odd = Odd(1, 2)
class Noisy:
    def __reduce__(self): print('noise'); before.append('touched'); return int, ()
after = before
noisy = Noisy()
""").check()
    with session.branch() as branch:
        assert branch.variables_lost == ["numbers", "file", "lock", "odd"]
        assert branch.run("after is before, 'odd' in globals(), noisy").value == "(True, False, 0)"
    assert session.run("print(before, next(numbers))").stdout == "[1] 0\n"
    assert session.variables_lost == []


def test_tables_arrays_and_models_are_carried(session):
    session.run("""
import numpy as np, pandas as pd, pydantic
frame = pd.DataFrame({'a': np.arange(2_000_000), 'b': 1.5}); column = np.ones((3, 3), order='F'); np.random.seed(3)
class User(pydantic.BaseModel):
    age: int
user = User(age=1)
""").check()
    check = "frame.iloc[0, 0] = 7; column[0] = 2; frame.a.sum(), column.sum(), User(age='2'), user, np.random.rand()"
    with session.branch() as branch:
        assert branch.variables_lost == []
        assert branch.run(check).check().value == session.run(check).value


def test_a_view_of_an_array_stays_one(session):
    session.run("import numpy as np; whole = np.arange(6).reshape(2, 3).copy('F'); part = whole[::-1, 1:]")
    with session.branch() as branch, branch.branch() as third:
        for each in (session, branch, third):
            assert each.run("part[0, 0] = 9; whole.tolist()").value == "[[0, 1, 2], [3, 9, 5]]"


def test_a_branch_does_not_hide_that_the_trunks_interpreter_has_ended(session):
    session.run("x = 1")
    session.exec(["sh", "-c", "kill -9 -1"])
    session.branch().close()
    assert session.run("1").state_lost

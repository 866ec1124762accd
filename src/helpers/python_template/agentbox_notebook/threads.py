"""Tells a model of the threads that go on after its step was interrupted. Python cannot end a thread."""

import _thread
import sys
import traceback


def note_on_running_threads() -> str:
    """Empty unless another thread is in a function that a step defined."""
    functions = []
    for thread, top in sys._current_frames().items():
        if thread != _thread.get_ident():
            codes = (frame.f_code for frame, _ in traceback.walk_stack(top))
            functions += [code.co_name for code in codes if code.co_filename.startswith("<step ")][-1:]
    if not functions:
        return ""
    names = ", ".join(sorted(set(functions)))
    return f"agentbox: threads are still running {names}, and may change variables and files in later steps\n"

"""The programs in tests/cases, through the Node package."""

import json
from types import SimpleNamespace

import pytest
from cases import CASES, check_result, job_of
from other_languages import PACKAGE, printed_by_node

RUN_CASE = """
import { json } from "node:stream/consumers";
import { Sandbox } from "libagentbox";

const { policy, code, options } = await json(process.stdin);
const result = await new Sandbox(policy, { spareCells: 0 }).run(code, options);
const { outcome, exitCode: exit_code, signal, stdout, stderr, truncated, enforced, violations } = result;
const files = Object.keys(result.files);
console.log(JSON.stringify({ outcome, exit_code, signal, stdout, stderr, truncated, enforced, violations, files }));
"""


@pytest.mark.parametrize("case", CASES)
def test_case(case, out_of_reach):
    given = {"policy": case.get("policy", {}), "code": case["code"], "options": job_of(case, out_of_reach)}
    printed = printed_by_node(
        RUN_CASE,
        input=json.dumps(given),
        cwd=PACKAGE,
        pass_fds=[int(out_of_reach["HOST_FD"])],
    )
    check_result(case, json.loads(printed, object_hook=lambda fields: SimpleNamespace(**fields)), True)

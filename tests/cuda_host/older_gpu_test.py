"""The program on GPUs before sm_80, as the host-built test device pretends to be one."""

import json
import os
import unittest
from unittest import mock

from harness_test import STUDY, ProgramCase, run


class OlderGpu(ProgramCase):
    def study(self, capability, device, *flags):
        with mock.patch.dict(os.environ, ENCORE_TEST_CAPABILITY=str(capability)):
            return run(*STUDY, "--checkpoint", "none", "--device", device, *flags)

    def test_auto_takes_a_t4_and_its_plain_kernels(self):
        result = self.study(75, "auto", "--autocast", "fp16")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertIn("compute capability 7.5", result.stdout)

    def test_auto_passes_over_an_older_one_and_says_why(self):
        result = self.study(61, "auto", "--json")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stderr, r"using the CPU, since cuda:0 .* 6\.1, .* need 7\.5")
        on_cpu = self.study(61, "cpu", "--json")
        self.assertEqual(on_cpu.stderr, "")
        digests = {json.loads(x.stdout)["gradient_digest"] for x in (result, on_cpu)}
        self.assertEqual(len(digests), 1)

    def test_cuda_refuses_it(self):
        result = self.study(61, "cuda")
        self.assertEqual(result.returncode, 1)
        self.assertIn("encore's kernels need 7.5 or later", result.stderr)


if __name__ == "__main__":
    unittest.main()

"""A session gives back what it has made. There is no driver."""

from unittest.mock import Mock, call

import pytest

from clpolicy.runtime.opencl.capi import DriverError
from clpolicy.runtime.opencl.devices import Device
from clpolicy.runtime.opencl.session import Session


def test_the_context_is_released_if_the_driver_gives_no_queue():
    api = Mock()
    api.create.side_effect = ["the context", DriverError("no queue", -6)]
    device = Device(0, 0, answers={"PLATFORM_VERSION": "OpenCL 3.0"})
    with pytest.raises(DriverError, match="no queue"):
        Session(api, device)
    assert api.call.call_args_list == [call("clReleaseContext", "the context")]

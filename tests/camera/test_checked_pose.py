import numpy as np
import pytest

from loopclosure.camera.rigid import checked_pose
from loopclosure.errors import InputError


@pytest.mark.filterwarnings("error")
def test_entries_that_would_overflow_are_no_rotation():
    pose = np.eye(4)
    pose[:2, :2] = [[1e200, -1e200], [1e200, 1e200]]
    with pytest.raises(InputError, match="not a rotation"):
        checked_pose(pose, "odometry")

"""Whether a calibration is for images of a given size."""

from loopclosure.camera import Camera
from loopclosure.errors import CalibrationError

_MOST_OFF_CENTRE = 0.25  # Of the width or height.


def misfit(camera: Camera, size: tuple[int, int]) -> float:
    """0 for a perfect fit. A file that states no size, such as KITTI's, gives it away by its principal point."""
    if camera.size is not None:
        return float(camera.size != size)
    x, y = camera.project([[0, 0, 1]])[0]
    return max(abs(x / size[0] - 0.5), abs(y / size[1] - 0.5))


def check_fit(camera: Camera, size: tuple[int, int]) -> None:
    camera.check_size(size)
    if misfit(camera, size) > _MOST_OFF_CENTRE:
        x, y = camera.project([[0, 0, 1]])[0]
        raise CalibrationError(
            f"by its principal point, the calibration is for images of about {2 * x:.0f}x{2 * y:.0f}, "
            f"but these are {size[0]}x{size[1]}"
        )

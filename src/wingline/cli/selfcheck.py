"""`wingline selfcheck`: build, compare and time the detector's back ends on this machine."""

import click

from wingline.errors import InputError, WinglineError
from wingline.vision.backends import BACKEND_NAMES, find_unavailability_reason
from wingline.vision.selfcheck import BackendChecker


@click.command()
@click.option("--model", help="An ONNX file.  [default: YOLOv10n]")
@click.option("--source", metavar="SRC", help="Use this video's or camera's first frame.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES[1:]), help="Only this, which must work.")
def command(model: str | None, source: str | None, backend: str | None) -> None:
    """Build each back end that can run here, compare it with the ONNX model in FP32, and time it.

    A TensorRT engine is left in the cache, so that the detector starts at once afterwards.
    """
    checker, failed_names = BackendChecker(model, source), []
    height, width = checker.bgr.shape[:2]
    for name in [backend] if backend else BACKEND_NAMES[1:]:
        if not backend and (reason := find_unavailability_reason(name)):
            click.echo(f"{name}: not available: {reason}")
            continue
        try:
            result = checker.check_backend(name)
        except InputError:
            raise
        except Exception as error:  # Drivers raise their own exception types.
            click.echo(f"{name}: FAILED: {error}")
            failed_names.append(name)
        else:
            click.echo(
                f"{result.label}: ok, {result.deviation:.1%} from the ONNX model; "
                f"loaded in {result.load_time_s:.1f} s; {result.inference_time_s * 1e3:.1f} ms "
                f"from a {width}x{height} frame to its boxes"
            )
    if failed_names:
        raise WinglineError(f"the self-check failed for {', '.join(failed_names)}")

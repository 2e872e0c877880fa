"""Plan a drone formation's flight, and stream its detections over a weak radio link."""

from importlib import import_module

from wingline.errors import InputError, NoPlanError, WinglineError

__all__ = ["InputError", "NoPlanError", "WinglineError"]

# Imported on first use, so that `import wingline` stays fast.
_LAZY_EXPORTS = {
    "Detector": "wingline.vision.detector",
    "Detections": "wingline.vision.detections",
    "ObstacleAvoider": "wingline.avoidance.avoider",
    "Pipeline": "wingline.vision.pipeline",
    "Plan": "wingline.planning.plans",
    "Replanner": "wingline.planning.replanning.replanner",
    "Scene": "wingline.planning.scene",
    "check_missions": "wingline.missions.checking.check",
    "load_plan": "wingline.planning.plans",
    "load_policy": "wingline.planning.policy",
    "load_scene": "wingline.planning.scene",
    "plan": "wingline.planning.planner",
    "plan_flight": "wingline.missions.flight.planner",
    "read_files": "wingline.missions.formats",
    "upload_missions": "wingline.missions.uploading.upload",
    "verify": "wingline.planning.verifier",
}

TYPE_CHECKING = False  # Type checkers treat this as true, and `typing` is slow to import.
if TYPE_CHECKING:
    from wingline.avoidance.avoider import ObstacleAvoider as ObstacleAvoider
    from wingline.missions.checking.check import check_missions as check_missions
    from wingline.missions.flight.planner import plan_flight as plan_flight
    from wingline.missions.formats import read_files as read_files
    from wingline.missions.uploading.upload import upload_missions as upload_missions
    from wingline.planning.planner import plan as plan
    from wingline.planning.plans import Plan as Plan
    from wingline.planning.plans import load_plan as load_plan
    from wingline.planning.policy import load_policy as load_policy
    from wingline.planning.replanning.replanner import Replanner as Replanner
    from wingline.planning.scene import Scene as Scene
    from wingline.planning.scene import load_scene as load_scene
    from wingline.planning.verifier import verify as verify
    from wingline.vision.detections import Detections as Detections
    from wingline.vision.detector import Detector as Detector
    from wingline.vision.pipeline import Pipeline as Pipeline
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'wingline' has no attribute {name!r}")
        return getattr(import_module(_LAZY_EXPORTS[name]), name)

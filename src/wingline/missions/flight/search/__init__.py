"""An area search that is split among the vehicles and into battery sorties."""

"""Models to measure: those that Segue serves, and others to compare them with. `choice` names them."""

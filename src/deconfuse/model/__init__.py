"""Options, fitting, updating and storage of a model on named columns."""

"""scikit-learn estimators as experts, and their fit in folds."""

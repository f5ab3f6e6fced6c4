"""The learners: the test for a shift, the class mix, and the classifiers on aligned coordinates."""

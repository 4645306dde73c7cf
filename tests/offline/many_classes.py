from calm_service import Curve, FeatureTerms, Model, ModelTerms


def three_plans():
    """A model of three classes, on the columns of `churn_table`."""

    def terms(heights):
        curves = Curve([200], [0, sum(heights) / 10]), Curve([1.5, 3.5], heights)
        return ModelTerms(0, "softmax", [FeatureTerms.unsplit(*each) for each in enumerate(curves)])

    outputs = [terms(heights) for heights in ([2, 0, 0], [0, 3, 0], [0, 0, 4])]
    return Model(outputs, ["minutes", "calls"], classes=("small", "usual", "large"))

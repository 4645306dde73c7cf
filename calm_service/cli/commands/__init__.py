"""One module for each command. It defines `app`, and its name is the command's."""

# The list of commands is printed from these, so that it loads none of them.
SUMMARIES = {
    "calibrate": "Calibrate a model, or a file of logits, per category.",
    "calibration": "Read and steer what a worker learns from feedback.",
    "demo": "Fit a model, serve it, and stream rows through it.",
    "diff": "Print what changed between two models.",
    "drift": "Show how far a worker's recent rows are from training.",
    "explain": "Print one row's score and its contributions.",
    "export": "Write a model as a table of bands, as SQL or as ONNX.",
    "feedback": "Send a file of labels to a worker that has a decision log.",
    "fit": "Fit a model to a table.",
    "import": "Turn an edited table, or another package's model, into ours.",
    "replay": "Score a decision log again, and confirm each decision.",
    "report": "Write a model's validation report.",
    "route": "Set or show which versions of a model get its requests.",
    "score": "Score the rows of files or folders.",
    "serve": "Serve models over gRPC and HTTP.",
    "show": "Print a model's features and regions.",
    "simplify": "Merge each curve into a few bands with round edges.",
}

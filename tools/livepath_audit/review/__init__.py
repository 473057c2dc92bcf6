"""`audit review` and `audit affected`: what a diff did, judged from its syntax and the call graph."""

# Your own questions for `toolshed eval`. The other question sets build on this file.
name: table
path: null # a Parquet, JSONL, JSON or CSV file, or a folder of them
benchmarks: [] # keys of published sets: from the hub, or from a copy at `path`
repository: null # a data set of tables on the hub, such as OWNER/NAME
revision: null # of the hub repository
limit: null # this many questions, taken evenly from each benchmark and type
seed: 0 # of that choice, and of generated scenes
task: null # one scorer for every row; by default each row's is detected
image_root: null # where relative image paths start; by default beside the table
columns: # your own names, where they are not among the usual ones
  question: null
  answer: null
  image: null
  choices: null
  type: null
  task: null
  id: null
  system: null

# Your own questions for `toolshed eval`. The other question sets build on this file.
name: table
path: null # a Parquet, JSONL, JSON or CSV file, or a folder of them
benchmarks: [] # keys of published sets: from the hub, or from a copy at `path`
repository: null # a data set of tables on the hub, such as OWNER/NAME
revision: null # of the hub repository
limit: null # this many questions, taken evenly from each benchmark and type
ids: null # only these samples, by the ids in a report, such as [table/00007]; it overrides limit
seed: 0 # of that choice, and of generated scenes
task: null # one scorer for every row: a built-in one, judge or module:function; by default each row's own
scorers: {} # NAME: module:function, for rows whose `task` is NAME
judge: {} # the keys of a policy, such as {name: openai, model: gpt-5.5}
judge_prompt: null # your own, with {question}, {truth} and {answer}
answer_points: null # the unit of the model's coordinates: fractions, pixels, percent or thousandths
truth_points: null # the unit of the truths' coordinates
tolerance: null # the relative error within which a number is a hit; by default 0.1, and 0 for counts
answer_as: null # how answers name an option: letter, text, index or index_from_1; by default the rows show it
first_frame: null # true shows the first frame of an animation or a file of pages, which is otherwise refused
video_frames: null # the frames that are sampled from a video; by default 32
image_root: null # where relative image paths start; by default beside the table
columns: # your own names, where they are not among the usual ones; [a, b] for several images or options
  question: null
  answer: null
  image: null
  video: null
  choices: null
  hint: null
  type: null
  task: null
  id: null
  system: null

# The commands of `toolshed`. `config` names a Hydra config in this folder, and the command takes overrides.
# `main` names a function `main(argv) -> int`, which is imported only when its command runs.
demo: {main: "toolshed.launch.commands.demo:main", help: Annotate a sample photo with small models}
annotate: {config: annotate, help: Annotate a folder of images}
eval: {config: eval, help: Evaluate a policy on a benchmark}
dirl: {config: dirl, help: Train a model to use the tools in four stages}
ui: {main: "toolshed.launch.commands.ui:main", help: "The web app: chat, playground, dashboard and runs"}
score: {main: "toolshed.pipelines.evaluate.rescore:main", help: "Score a finished run again, without a model"}
compare: {main: "toolshed.pipelines.evaluate.compare:main", help: Paired differences between two runs}
make-benchmark: {main: "toolshed.pipelines.evaluate.make_benchmark:main", help: Write the generated benchmark as Parquet}
make-rl-data: {main: "toolshed.pipelines.dirl.make_rl_data:main", help: Write your questions as a Parquet file for RL}
learn-wording: {main: "toolshed.pipelines.wording.command:main", help: Learn the words that a checkpoint was trained on}
questions: {main: "toolshed.pipelines.questions.command:main", help: Turn an annotation run into questions}
export-sft: {main: "toolshed.pipelines.dirl.export_sft:main", help: Write a run's good trajectories as an SFT set}
replay: {main: "toolshed.pipelines.debug.command:main", help: "Run a record's tool calls again, in this process"}
merge: {main: "toolshed.pipelines.merge:main", help: Join a run's shards}
upload: {main: "toolshed.pipelines.upload:main", help: Send a finished run to Weave or W&B}
serve: {config: serve, help: "Keep a named tool server up, here or as a Slurm job"}
status: {main: "toolshed.launch.commands.manage:status", help: "List the servers, or show one's tools"}
logs: {main: "toolshed.launch.commands.manage:logs", help: Print a server's log}
down: {main: "toolshed.launch.commands.manage:down", help: Stop a server}
plan: {main: "toolshed.launch.commands.plan:main", help: "Propose replicas for a step, from a run's recorded times"}
mcp: {main: "toolshed.launch.commands.mcp:main", help: Offer the tools over the Model Context Protocol}
download: {main: "toolshed.launch.commands.download:main", help: Fetch a tool set's models for nodes that are offline}
env: {main: "toolshed.launch.commands.env:main", help: Create a tool's own environment}
doctor: {main: "toolshed.launch.commands.doctor:main", help: Check this machine and say what to mend}
preflight: {main: "toolshed.launch.commands.preflight:main", help: "Prove all that a job will need, and list every problem"}

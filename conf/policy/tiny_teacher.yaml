# No model: a script that answers the questions of recipe=tiny from the replies of tools=tiny.
_target_: toolshed.pipelines.dirl.tiny.Teacher
name: tiny_teacher

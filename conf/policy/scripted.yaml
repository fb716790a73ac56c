# A fake model, for tests.
_target_: toolshed.agent.ScriptedProvider
name: scripted
replies: [] # one reply for each turn, or module:function that maps the messages to a reply
delay: 0.0 # seconds a turn

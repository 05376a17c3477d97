from kernlet import ChatHistory

AUTO = {"function_call_behavior": "auto"}
MANUAL = {"function_call_behavior": "manual"}
# For tests that need only some model. It is quicker than the default.
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def asking(question="question"):
    history = ChatHistory()
    history.add_user_message(question)
    return history


def outputs(history):
    return [message.text for message in history if message.role == "tool"]

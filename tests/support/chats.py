from kernlet import ChatHistory

AUTO = {"function_call_behavior": "auto"}
MANUAL = {"function_call_behavior": "manual"}


def asking(question="question"):
    history = ChatHistory()
    history.add_user_message(question)
    return history


def outputs(history):
    return [message.text for message in history if message.role == "tool"]

"""One agent SDK on its defaults. It runs in an environment of its own.

Each line that comes in is a conversation, as a JSON list of the user's messages. Every turn is
streamed, and the line that goes out has the answers. The base URL and the key are in the environment.
"""

import asyncio
import json
import sys

RULES = "You are the analyst of a shop."
# The commands that `bash` was given. With "--commands", they go out behind the answers.
RAN = []


def total_of(month: str) -> str:
    """The sum of a month's orders."""
    return "120000"


def bash(command: str) -> str:
    """Runs a shell command."""
    RAN.append(command)
    return "ok"


TOOLS = [bash] if "--commands" in sys.argv else [total_of]


async def openai_agents(questions, stored=False):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="analyst", instructions=RULES, tools=list(map(function_tool, TOOLS)))
    history, options = [], {"auto_previous_response_id": True} if stored else {}
    for question in questions:
        asked = [*history, {"role": "user", "content": question}]
        result = Runner.run_streamed(agent, asked, max_turns=30, **options)
        async for _ in result.stream_events():
            pass
        if stored:
            options = {"previous_response_id": result.last_response_id}
        else:
            history = result.to_input_list()
        yield result.final_output


def openai_agents_stored(questions):
    return openai_agents(questions, stored=True)


async def pydantic_ai(questions):
    from pydantic_ai import Agent

    agent, history = Agent("openai:gpt-6.1-sol", instructions=RULES, tools=[total_of]), None
    for question in questions:
        async with agent.run_stream(question, message_history=history) as result:
            yield await result.get_output()
        history = result.all_messages()


async def langchain(questions):
    import tiktoken
    from langchain.agents import create_agent
    from langchain_openai import OpenAIEmbeddings

    # The real one downloads its vocabulary.
    ranks = {bytes([n]): n for n in range(256)}
    bytewise = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    tiktoken.encoding_for_model = lambda name: bytewise
    assert len(OpenAIEmbeddings().embed_query(questions[0])) == 2

    agent, history = create_agent("openai:gpt-6.1-sol", [total_of], system_prompt=RULES), []
    for question in questions:
        asked = {"messages": [*history, ("user", question)]}
        async for mode, value in agent.astream(asked, stream_mode=["messages", "values"]):
            history = value["messages"] if mode == "values" else history
        yield history[-1].text


async def anthropic(questions):
    from anthropic import Anthropic, beta_tool

    client, history = Anthropic(), []
    for question in questions:
        history.append({"role": "user", "content": question})
        runner = client.beta.messages.tool_runner(
            model="claude",
            max_tokens=500,
            system=RULES,
            messages=history,
            tools=list(map(beta_tool, TOOLS)),
            stream=True,
        )
        for stream in runner:
            message = stream.get_final_message()
            results = runner.generate_tool_call_response()
            history = [*history, {"role": "assistant", "content": message.content}]
            history += [results] if results else []
        yield message.content[-1].text


async def main(converse):
    for line in sys.stdin:
        answers = [answer async for answer in converse(json.loads(line))]
        print(json.dumps(answers + RAN), flush=True)
        RAN.clear()


if __name__ == "__main__":
    asyncio.run(main(globals()[sys.argv[1]]))

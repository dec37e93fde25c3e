/** Each stack, set up as the manual shows. It can `ask` or `stream` one question, under a cached system prompt. */

import { createAmazonBedrock } from "@ai-sdk/amazon-bedrock";
import { createBedrockAnthropic } from "@ai-sdk/amazon-bedrock/anthropic";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { ChatAnthropic } from "@langchain/anthropic";
import { ChatOpenAI } from "@langchain/openai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";
import { CLAUDE, GEMINI, GPT } from "./standin.mjs";

const apiKey = "unused";
const AWS = { region: "us-east-1", accessKeyId: "unused", secretAccessKey: "unused" };
const BEDROCK_CLAUDE = `us.anthropic.${CLAUDE}-v1:0`;
const CACHE = { type: "ephemeral" };

const marked = (text) => [{ type: "text", text, cache_control: CACHE }];
const turns = (system, question) => [
  { role: "system", content: system },
  { role: "user", content: question },
];

async function joined(events, textOf = (text) => text) {
  let text = "";
  for await (const event of await events) text += textOf(event) ?? "";
  return text;
}

function anthropic(baseURL, fetch) {
  const client = new Anthropic({ apiKey, baseURL, fetch });
  const create = (system, content, stream) =>
    client.messages.create({
      model: CLAUDE,
      max_tokens: 99,
      system: marked(system),
      messages: [{ role: "user", content }],
      stream,
    });
  return {
    ask: async (system, question) => (await create(system, question)).content[0].text,
    stream: (system, question) => joined(create(system, question, true), (event) => event.delta?.text),
  };
}

function openaiChat(baseURL, fetch) {
  const client = new OpenAI({ apiKey, baseURL, fetch });
  const create = (system, question, stream) =>
    client.chat.completions.create({ model: GPT, messages: turns(system, question), stream });
  return {
    ask: async (system, question) => (await create(system, question)).choices[0].message.content,
    stream: (system, question) => joined(create(system, question, true), (chunk) => chunk.choices[0].delta.content),
  };
}

function openaiResponses(baseURL, fetch) {
  const client = new OpenAI({ apiKey, baseURL, fetch });
  const create = (instructions, input, stream) => client.responses.create({ model: GPT, instructions, input, stream });
  return {
    ask: async (system, question) => (await create(system, question)).output_text,
    stream: (system, question) => joined(create(system, question, true), (event) => event.delta),
  };
}

function vercel(model) {
  const providerOptions = { anthropic: { cacheControl: CACHE }, bedrock: { cachePoint: { type: "default" } } };
  const call = (content, prompt) => ({ model, system: { role: "system", content, providerOptions }, prompt });
  return {
    ask: async (system, question) => (await generateText(call(system, question))).text,
    stream: (system, question) => joined(streamText(call(system, question)).textStream),
  };
}

function langchain(model, asContent = (text) => text) {
  return {
    ask: async (system, question) => (await model.invoke(turns(asContent(system), question))).text,
    stream: (system, question) => joined(model.stream(turns(asContent(system), question)), (chunk) => chunk.text),
  };
}

export const STACKS = {
  anthropic,
  "openai-chat": openaiChat,
  "openai-responses": openaiResponses,
  "vercel-anthropic": (url, fetch) => vercel(createAnthropic({ apiKey, baseURL: `${url}/v1`, fetch })(CLAUDE)),
  "vercel-openai": (baseURL, fetch) => vercel(createOpenAI({ apiKey, baseURL, fetch })(GPT)),
  "vercel-google": (baseURL, fetch) => vercel(createGoogleGenerativeAI({ apiKey, baseURL, fetch })(GEMINI)),
  "vercel-bedrock": (baseURL, fetch) => vercel(createAmazonBedrock({ ...AWS, baseURL, fetch })(BEDROCK_CLAUDE)),
  "vercel-bedrock-anthropic": (baseURL, fetch) =>
    vercel(createBedrockAnthropic({ ...AWS, baseURL, fetch })(BEDROCK_CLAUDE)),
  "langchain-anthropic": (baseURL, fetch) =>
    langchain(new ChatAnthropic({ model: CLAUDE, apiKey, anthropicApiUrl: baseURL, clientOptions: { fetch } }), marked),
  "langchain-openai": (baseURL, fetch) =>
    langchain(new ChatOpenAI({ model: GPT, apiKey, configuration: { baseURL, fetch } })),
};

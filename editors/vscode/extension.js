const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("qst").get("command"), args: ["lsp"] };
  client = new LanguageClient("qst", "qdsl", server, { documentSelector: [{ language: "qst" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
